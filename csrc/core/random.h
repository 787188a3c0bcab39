/* Fast seeded randomness for offsets, mixes and schedules. Not for secrets. */
#ifndef SB_RANDOM_H
#define SB_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

struct sb_random {
	uint64_t state;
};

/* A bijection in which every input bit moves every output bit: SplitMix64's finaliser. */
static inline uint64_t sb_mix(uint64_t x)
{
	x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
	return x ^ (x >> 31);
}

/* One of the independent streams of a seed, such as a thread's. */
static inline struct sb_random sb_random_stream(uint64_t seed, uint64_t stream)
{
	return (struct sb_random){ sb_mix(sb_mix(seed) + stream + 1) };
}

static inline uint64_t sb_random_next(struct sb_random *random)
{
	return sb_mix(random->state += UINT64_C(0x9e3779b97f4a7c15));
}

/* Maps 64 uniform bits onto [0, limit) without a division. */
static inline uint64_t sb_scale(uint64_t bits, uint64_t limit)
{
	return (uint64_t)(((unsigned __int128)bits * limit) >> 64);
}

static inline uint64_t sb_random_below(struct sb_random *random, uint64_t limit)
{
	return sb_scale(sb_random_next(random), limit);
}

/* Uniform in [0, 1). */
static inline double sb_random_unit(struct sb_random *random)
{
	return (double)(sb_random_next(random) >> 11) * 0x1p-53;
}

/* Probabilities cross from Python as fractions of this. */
#define SB_CERTAIN (UINT64_C(1) << 32)

static inline bool sb_random_chance(struct sb_random *random, uint64_t probability)
{
	if (probability == 0 || probability >= SB_CERTAIN)
		return probability != 0;
	return sb_random_next(random) >> 32 < probability;
}

#endif
