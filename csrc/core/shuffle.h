/*
 * A keyed permutation of [0, count) in constant memory, so that a random pass visits each block
 * once. It is a Feistel network on a grid of 2^bits columns, about as many rows, and so hardly
 * more cells than `count`: walking on from a cell past the end is rare enough to cost nothing.
 * Verifying a stored result walks the same order again, so it is part of the result format.
 */
#ifndef SB_SHUFFLE_H
#define SB_SHUFFLE_H

#include "core/random.h"

struct sb_shuffle {
	uint64_t count, rows, columns;
	uint64_t keys[4];
	unsigned bits;
};

static inline void sb_shuffle_init(struct sb_shuffle *shuffle, uint64_t count, uint64_t seed)
{
	struct sb_random random = sb_random_stream(seed, 0);

	shuffle->count = count;
	shuffle->bits = (64 - __builtin_clzll(count | 1)) / 2;
	shuffle->columns = UINT64_C(1) << shuffle->bits;
	shuffle->rows = (count + shuffle->columns - 1) >> shuffle->bits;
	for (int round = 0; round < 4; round++)
		shuffle->keys[round] = sb_random_next(&random);
}

/* In [0, limit), for a limit of up to 2^32: neither side of the grid is longer. */
static inline uint64_t sb_shuffle_hash(uint64_t value, uint64_t key, uint64_t limit)
{
	uint64_t mixed = (value ^ key) * UINT64_C(0xd1342543de82ef95);

	/* Squared, since a product alone spaces neighbouring values too evenly to look random. */
	return (uint32_t)((mixed >> 32) * mixed >> 32) * limit >> 32;
}

static inline uint64_t sb_shuffle_at(const struct sb_shuffle *shuffle, uint64_t index)
{
	do {
		uint64_t row = index >> shuffle->bits, column = index & (shuffle->columns - 1);

#pragma GCC unroll 2
		for (int round = 0; round < 4; round += 2) {
			row += sb_shuffle_hash(column, shuffle->keys[round], shuffle->rows);
			row = row >= shuffle->rows ? row - shuffle->rows : row;
			column ^= sb_shuffle_hash(row, shuffle->keys[round + 1], shuffle->columns);
		}
		index = row << shuffle->bits | column;
	} while (__builtin_expect(index >= shuffle->count, 0));
	return index;
}

#endif
