/*
 * Log-linear latency buckets. Values under 256 ns have a bucket each; above that every power of
 * two is cut into 128 equal parts, so a bucket's midpoint is within 1/256 (0.39%) of all that it
 * holds. The last bucket ends at 2^42 ns (73 minutes) and takes anything longer.
 * storbench/results/series.py is the inverse.
 */
#ifndef SB_HISTOGRAM_H
#define SB_HISTOGRAM_H

#include "core/clock.h"

#define SB_BUCKET_BITS 7
#define SB_LATENCY_BITS 42
#define SB_BUCKETS ((SB_LATENCY_BITS - SB_BUCKET_BITS + 1) << SB_BUCKET_BITS)

static inline unsigned sb_bucket(uint64_t ns)
{
	uint64_t value = sb_min(ns, (UINT64_C(1) << SB_LATENCY_BITS) - 1);
	unsigned shift = 63 - SB_BUCKET_BITS - __builtin_clzll(value | (1U << SB_BUCKET_BITS));

	return (shift << SB_BUCKET_BITS) + (unsigned)(value >> shift);
}

#endif
