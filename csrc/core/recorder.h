/*
 * A worker's counters. The worker fills one slice for each tick of the clock and hands it to the
 * monitor through a small ring, so that recording takes no lock and allocates nothing.
 */
#ifndef SB_RECORDER_H
#define SB_RECORDER_H

#include <stdatomic.h>
#include <stdbool.h>

#include "core/histogram.h"

/* An eighth of a second, so that intervals land on whole seconds as they double. */
#define SB_TICK (125 * SB_MILLISECOND)
#define SB_SLICES 4

enum sb_phase {
	SB_WARMUP,
	SB_MEASURED,
	SB_COOLDOWN,
	SB_PHASES
};

/* One series (such as reads) over one tick. `min > max` while it holds no sample. */
struct sb_stats {
	uint64_t bytes, errors, sum, min, max;
	uint64_t counts[SB_BUCKETS];
};

/* When one operation was in flight. */
struct sb_span {
	uint64_t began, ended, bytes;
	unsigned series;
};

struct sb_slice {
	enum sb_phase phase;
	uint64_t tick; /* counted from the start of the phase */
	uint64_t opens;
	struct sb_stats *series;
	struct sb_span *carried; /* those of its operations that began before it opened */
	unsigned carried_count;
};

struct sb_recorder {
	struct sb_stats *series; /* the open slice's */
	uint64_t opens, closes;	 /* the time that it covers */
	uint64_t now;		 /* of the completions that are being recorded */
	/* Operations that began before this go to sb_worker_report(). SB_NEVER sends the next. */
	uint64_t report_before;
	enum sb_phase phase;
	unsigned carried_limit;
	atomic_uint opened, drained;
	struct sb_slice slices[SB_SLICES];
};

/* Returns 0 or -ENOMEM; either way the recorder is later given to sb_recorder_free(). */
int sb_recorder_init(struct sb_recorder *recorder, unsigned series, unsigned in_flight);
void sb_recorder_free(struct sb_recorder *recorder);

/* The worker's side: hand over the open slice; open the next. */
void sb_recorder_close(struct sb_recorder *recorder);
void sb_recorder_open(struct sb_recorder *recorder, enum sb_phase phase, uint64_t tick,
		      uint64_t opens, uint64_t closes);

/* Notes an operation that the open slice counts, but that began before it. */
void sb_recorder_carry(struct sb_recorder *recorder, struct sb_span span);

/* The monitor's side: the oldest closed slice or NULL; give it back, emptied. */
struct sb_slice *sb_recorder_peek(struct sb_recorder *recorder);
void sb_recorder_release(struct sb_recorder *recorder, unsigned series);

static inline bool sb_stats_has_samples(const struct sb_stats *stats)
{
	return stats->min <= stats->max;
}

static inline void sb_stats_add(struct sb_stats *stats, uint64_t ns, uint64_t bytes)
{
	stats->counts[sb_bucket(ns)]++;
	stats->bytes += bytes;
	stats->sum += ns;
	if (__builtin_expect(ns < stats->min, 0))
		stats->min = ns;
	if (__builtin_expect(ns > stats->max, 0))
		stats->max = ns;
}

#endif
