/*
 * A keyed permutation of [0, count) in constant memory, so that a random pass visits each block
 * once. It is a Feistel network on a grid of 2^bits columns, about as many rows, and so hardly
 * more cells than `count`: walking on from a cell past the end is rare enough to cost nothing.
 */
#ifndef SB_SHUFFLE_H
#define SB_SHUFFLE_H

#include "core/random.h"

struct sb_shuffle {
	uint64_t count, rows, column_mask;
	uint64_t keys[4];
	unsigned bits;
};

static inline void sb_shuffle_init(struct sb_shuffle *shuffle, uint64_t count, uint64_t seed)
{
	struct sb_random random = sb_random_stream(seed, 0);

	shuffle->count = count;
	shuffle->bits = (64 - __builtin_clzll(count | 1)) / 2;
	shuffle->column_mask = (UINT64_C(1) << shuffle->bits) - 1;
	shuffle->rows = (count + shuffle->column_mask) >> shuffle->bits;
	for (int round = 0; round < 4; round++)
		shuffle->keys[round] = sb_random_next(&random);
}

static inline uint64_t sb_shuffle_hash(uint64_t value, uint64_t key)
{
	unsigned __int128 product = (unsigned __int128)(value ^ key) * UINT64_C(0xd1342543de82ef95);

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t sb_shuffle_at(const struct sb_shuffle *shuffle, uint64_t index)
{
	do {
		uint64_t row = index >> shuffle->bits, column = index & shuffle->column_mask;

#pragma GCC unroll 2
		for (int round = 0; round < 4; round += 2) {
			row += sb_scale(sb_shuffle_hash(column, shuffle->keys[round]),
					shuffle->rows);
			row = row >= shuffle->rows ? row - shuffle->rows : row;
			column ^= (sb_shuffle_hash(row, shuffle->keys[round + 1]) >> 32) &
				  shuffle->column_mask;
		}
		index = row << shuffle->bits | column;
	} while (__builtin_expect(index >= shuffle->count, 0));
	return index;
}

#endif
