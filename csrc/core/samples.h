/*
 * Counts and the longest latency for every second, or every `width` that was asked for. They have
 * no histograms, so a day of them fits in a few megabytes where the timeline has to grow coarse.
 */
#ifndef SB_SAMPLES_H
#define SB_SAMPLES_H

#include <stdbool.h>

#include "core/clock.h"

/* storbench/results/timeline.py has the same columns. */
struct sb_sample {
	uint64_t ops, bytes, errors, sum, max;
};

struct sb_samples {
	unsigned series;
	uint64_t width;
	bool is_exact; /* if not, the width doubles after a day and a half, and so on */
	uint64_t used, capacity;
	struct sb_sample *rows; /* [used][series] */
};

/* `time` is from the start of measuring. False if there is no room for it. */
bool sb_samples_add(struct sb_samples *samples, uint64_t time, unsigned series,
		    struct sb_sample sample);

#endif
