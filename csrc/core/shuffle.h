/*
 * A keyed permutation of [0, count) in constant memory, so that a random pass visits each block
 * once. It is a Feistel network on a grid of 2^bits columns, about as many rows, and so hardly
 * more cells than `count`: walking on from a cell past the end is rare enough to cost nothing.
 * Verifying a stored result walks the same order again, so it is part of the result format.
 */
#ifndef SB_SHUFFLE_H
#define SB_SHUFFLE_H

#include "core/random.h"

#define SB_SHUFFLE_BATCH 64

/* For a count of up to 2^60, neither side of the grid needs more than 31 bits. */
struct sb_shuffle {
	uint64_t count;
	uint32_t rows, bits;
	uint32_t keys[4];
};

void sb_shuffle_init(struct sb_shuffle *shuffle, uint64_t count, uint64_t seed);
uint64_t sb_shuffle_at(const struct sb_shuffle *shuffle, uint64_t index);

/* The same for many indexes at once, in place, with the widest vectors that the CPU has. */
void sb_shuffle_batch(const struct sb_shuffle *shuffle, uint64_t indexes[SB_SHUFFLE_BATCH]);

#endif
