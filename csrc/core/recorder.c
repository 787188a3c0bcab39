#include "core/recorder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The most that one request adds to: its operation, service, first byte, part, band, endpoint. */
#define SERIES_PER_OPERATION 6

static void empty_stats(struct sb_stats *stats)
{
	if (sb_stats_has_samples(stats)) {
		unsigned first = sb_bucket(stats->min), last = sb_bucket(stats->max);

		memset(&stats->counts[first], 0, (last - first + 1) * sizeof(stats->counts[0]));
	}
	stats->bytes = stats->errors = stats->sum = stats->max = 0;
	stats->min = UINT64_MAX;
}

int sb_recorder_init(struct sb_recorder *recorder, unsigned series, unsigned in_flight)
{
	/* One large zeroed block, of which only the pages for latencies that occur are touched. */
	struct sb_stats *stats = calloc((size_t)SB_SLICES * series, sizeof(*stats));
	struct sb_span *spans;

	recorder->carried_limit = in_flight * sb_min(series, SERIES_PER_OPERATION);
	spans = calloc((size_t)SB_SLICES * recorder->carried_limit, sizeof(*spans));
	if (!stats || !spans) {
		free(stats);
		free(spans);
		return -ENOMEM;
	}
	for (unsigned i = 0; i < SB_SLICES * series; i++)
		stats[i].min = UINT64_MAX;
	for (unsigned i = 0; i < SB_SLICES; i++) {
		recorder->slices[i].series = stats + (size_t)i * series;
		recorder->slices[i].carried = spans + (size_t)i * recorder->carried_limit;
	}
	recorder->series = stats;
	return 0;
}

void sb_recorder_free(struct sb_recorder *recorder)
{
	free(recorder->slices[0].series);
	free(recorder->slices[0].carried);
}

void sb_recorder_close(struct sb_recorder *recorder)
{
	atomic_fetch_add_explicit(&recorder->opened, 1, memory_order_release);
}

void sb_recorder_open(struct sb_recorder *recorder, enum sb_phase phase, uint64_t tick,
		      uint64_t opens, uint64_t closes)
{
	unsigned next = atomic_load_explicit(&recorder->opened, memory_order_relaxed);
	struct sb_slice *slice = &recorder->slices[next % SB_SLICES];

	/* The ring is full only if the monitor got no CPU for several ticks. */
	while (next - atomic_load_explicit(&recorder->drained, memory_order_acquire) >= SB_SLICES)
		sb_sleep(SB_MILLISECOND);
	slice->phase = phase;
	slice->tick = tick;
	slice->opens = opens;
	slice->carried_count = 0;
	recorder->series = slice->series;
	recorder->phase = phase;
	recorder->opens = opens;
	recorder->closes = closes;
	recorder->report_before = SB_NEVER;
}

void sb_recorder_carry(struct sb_recorder *recorder, struct sb_span span)
{
	unsigned open = atomic_load_explicit(&recorder->opened, memory_order_relaxed);
	struct sb_slice *slice = &recorder->slices[open % SB_SLICES];

	if (slice->carried_count < recorder->carried_limit)
		slice->carried[slice->carried_count++] = span;
}

struct sb_slice *sb_recorder_peek(struct sb_recorder *recorder)
{
	unsigned oldest = atomic_load_explicit(&recorder->drained, memory_order_relaxed);

	if (oldest == atomic_load_explicit(&recorder->opened, memory_order_acquire))
		return NULL;
	return &recorder->slices[oldest % SB_SLICES];
}

void sb_recorder_release(struct sb_recorder *recorder, unsigned series)
{
	struct sb_slice *slice = sb_recorder_peek(recorder);

	for (unsigned i = 0; i < series; i++)
		empty_stats(&slice->series[i]);
	atomic_fetch_add_explicit(&recorder->drained, 1, memory_order_release);
}
