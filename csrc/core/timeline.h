/*
 * All workers' slices, added up by interval. When a run outgrows the intervals, neighbours merge
 * and the width doubles, so memory is bounded however long it lasts.
 */
#ifndef SB_TIMELINE_H
#define SB_TIMELINE_H

#include "core/recorder.h"

#define SB_INTERVALS 256

struct sb_amount {
	double ops, bytes;
};

/* One series over one interval; `counts` covers only the buckets from `min` to `max`. */
struct sb_cell {
	uint64_t ops, bytes, errors, sum, min, max;
	uint64_t *counts;
	struct sb_amount work; /* see window.h */
};

struct sb_timeline {
	unsigned series;
	unsigned shift;	       /* an interval is 2^shift ticks */
	struct sb_cell *cells; /* [SB_INTERVALS][series] */
};

/* Those that return an int return 0 or -ENOMEM. */
int sb_cell_add(struct sb_cell *to, const struct sb_cell *from);
int sb_cell_move(struct sb_cell *to, struct sb_cell *from);
int sb_timeline_init(struct sb_timeline *timeline, unsigned series);
int sb_timeline_add(struct sb_timeline *timeline, uint64_t tick, unsigned series,
		    const struct sb_cell *cell);
void sb_timeline_free(struct sb_timeline *timeline);

/* A view of a stats, which keeps its counts. */
struct sb_cell sb_cell_of(struct sb_stats *stats);

static inline void sb_amount_add(struct sb_amount *to, struct sb_amount amount)
{
	to->ops += amount.ops;
	to->bytes += amount.bytes;
}

static inline unsigned sb_cell_buckets(const struct sb_cell *cell)
{
	return cell->ops ? sb_bucket(cell->max) - sb_bucket(cell->min) + 1 : 0;
}

static inline struct sb_cell *sb_timeline_cell(const struct sb_timeline *timeline,
					       uint64_t interval, unsigned series)
{
	return &timeline->cells[interval * timeline->series + series];
}

#endif
