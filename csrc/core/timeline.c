#include "core/timeline.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int sb_timeline_init(struct sb_timeline *timeline, unsigned series)
{
	timeline->series = series;
	timeline->cells = calloc((size_t)SB_INTERVALS * series, sizeof(*timeline->cells));
	return timeline->cells ? 0 : -ENOMEM;
}

void sb_timeline_free(struct sb_timeline *timeline)
{
	if (!timeline->cells)
		return;
	for (unsigned i = 0; i < SB_INTERVALS * timeline->series; i++)
		free(timeline->cells[i].counts);
	free(timeline->cells);
}

struct sb_cell sb_cell_of(struct sb_stats *stats)
{
	struct sb_cell cell = { .errors = stats->errors };

	if (!sb_stats_has_samples(stats))
		return cell;
	cell.bytes = stats->bytes;
	cell.sum = stats->sum;
	cell.min = stats->min;
	cell.max = stats->max;
	cell.counts = &stats->counts[sb_bucket(stats->min)];
	for (unsigned bucket = sb_bucket(cell.min); bucket <= sb_bucket(cell.max); bucket++)
		cell.ops += stats->counts[bucket];
	return cell;
}

static int widen(struct sb_cell *cell, uint64_t min, uint64_t max)
{
	unsigned buckets = sb_bucket(max) - sb_bucket(min) + 1;

	if (!cell->counts || buckets > sb_cell_buckets(cell)) {
		uint64_t *counts = calloc(buckets, sizeof(*counts));

		if (!counts)
			return -ENOMEM;
		if (cell->counts)
			memcpy(counts + (sb_bucket(cell->min) - sb_bucket(min)), cell->counts,
			       sb_cell_buckets(cell) * sizeof(*counts));
		free(cell->counts);
		cell->counts = counts;
	}
	cell->min = min;
	cell->max = max;
	return 0;
}

int sb_cell_add(struct sb_cell *to, const struct sb_cell *from)
{
	unsigned buckets = sb_cell_buckets(from);
	uint64_t min = to->ops ? sb_min(to->min, from->min) : from->min;
	uint64_t *counts;

	to->errors += from->errors;
	sb_amount_add(&to->work, from->work);
	if (!from->ops)
		return 0;
	if (widen(to, min, sb_max(to->max, from->max)))
		return -ENOMEM;
	counts = to->counts + (sb_bucket(from->min) - sb_bucket(to->min));
	for (unsigned i = 0; i < buckets; i++)
		counts[i] += from->counts[i];
	to->ops += from->ops;
	to->bytes += from->bytes;
	to->sum += from->sum;
	return 0;
}

int sb_cell_move(struct sb_cell *to, struct sb_cell *from)
{
	int error = sb_cell_add(to, from);

	free(from->counts);
	*from = (struct sb_cell){ 0 };
	return error;
}

static int double_width(struct sb_timeline *timeline)
{
	int error = 0;

	for (unsigned interval = 1; interval < SB_INTERVALS; interval++) {
		for (unsigned series = 0; series < timeline->series; series++) {
			struct sb_cell *from = sb_timeline_cell(timeline, interval, series);

			if (sb_cell_move(sb_timeline_cell(timeline, interval / 2, series), from))
				error = -ENOMEM;
		}
	}
	timeline->shift++;
	return error;
}

int sb_timeline_add(struct sb_timeline *timeline, uint64_t tick, unsigned series,
		    const struct sb_cell *cell)
{
	while (tick >> timeline->shift >= SB_INTERVALS)
		if (double_width(timeline))
			return -ENOMEM;
	return sb_cell_add(sb_timeline_cell(timeline, tick >> timeline->shift, series), cell);
}
