#include "core/shuffle.h"

/* Inlined into each caller, so that it is compiled for that caller's vectors. */
#define INLINE static inline __attribute__((always_inline))

void sb_shuffle_init(struct sb_shuffle *shuffle, uint64_t count, uint64_t seed)
{
	struct sb_random random = sb_random_stream(seed, 0);

	shuffle->count = count;
	shuffle->bits = (64 - __builtin_clzll(count | 1)) / 2;
	shuffle->rows = (count + (UINT64_C(1) << shuffle->bits) - 1) >> shuffle->bits;
	for (int round = 0; round < 4; round++)
		shuffle->keys[round] = sb_random_next(&random);
}

INLINE uint32_t hash(uint32_t value, uint32_t key)
{
	uint32_t mixed = (value ^ key) * 0x7feb352dU;

	return (mixed ^ mixed >> 15) * 0x846ca68bU;
}

INLINE uint32_t next_row(const struct sb_shuffle *shuffle, uint32_t row, uint32_t column, int round)
{
	row += (uint64_t)hash(column, shuffle->keys[round]) * shuffle->rows >> 32;
	return row >= shuffle->rows ? row - shuffle->rows : row;
}

INLINE uint32_t next_column(const struct sb_shuffle *shuffle, uint32_t row, uint32_t column,
			    int round)
{
	/* The top `bits`, in two steps since there may be none. */
	return column ^ (hash(row, shuffle->keys[round]) >> 1 >> (31 - shuffle->bits));
}

INLINE uint64_t next_cell(const struct sb_shuffle *shuffle, uint64_t cell)
{
	uint32_t row = cell >> shuffle->bits, column = cell & ((1U << shuffle->bits) - 1);

	row = next_row(shuffle, row, column, 0);
	column = next_column(shuffle, row, column, 1);
	row = next_row(shuffle, row, column, 2);
	column = next_column(shuffle, row, column, 3);
	return (uint64_t)row << shuffle->bits | column;
}

uint64_t sb_shuffle_at(const struct sb_shuffle *shuffle, uint64_t index)
{
	do
		index = next_cell(shuffle, index);
	while (index >= shuffle->count);
	return index;
}

INLINE void shuffle_all(const struct sb_shuffle *shared, uint64_t *cells)
{
	const struct sb_shuffle shuffle = *shared; /* a copy, which `cells` can't overlap */
	uint64_t past_the_end = 0;

	for (int i = 0; i < SB_SHUFFLE_BATCH; i++) {
		cells[i] = next_cell(&shuffle, cells[i]);
		past_the_end |= shuffle.count - 1 - cells[i];
	}
	for (int i = 0; past_the_end >> 63 && i < SB_SHUFFLE_BATCH; i++)
		if (cells[i] >= shuffle.count)
			cells[i] = sb_shuffle_at(shared, cells[i]);
}

#ifdef __x86_64__
static __attribute__((target("avx2"))) void batch_256(const struct sb_shuffle *shuffle,
						      uint64_t *cells)
{
	shuffle_all(shuffle, cells);
}

static __attribute__((target("avx512f"))) void batch_512(const struct sb_shuffle *shuffle,
							 uint64_t *cells)
{
	shuffle_all(shuffle, cells);
}
#endif

void sb_shuffle_batch(const struct sb_shuffle *shuffle, uint64_t indexes[SB_SHUFFLE_BATCH])
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx512f"))
		batch_512(shuffle, indexes);
	else if (__builtin_cpu_supports("avx2"))
		batch_256(shuffle, indexes);
	else
#endif
		shuffle_all(shuffle, indexes);
}
