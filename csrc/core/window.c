#include "core/window.h"

#include <errno.h>

static bool is_inside(const struct sb_window *window, uint64_t time)
{
	return window->begin <= time && time < window->end;
}

static int add_work(struct sb_window *window, uint64_t time, unsigned series, struct sb_amount work)
{
	if (time >= window->end)
		sb_amount_add(&window->totals[series].overrun, work);
	if (!is_inside(window, time))
		return 0;
	return sb_timeline_add(window->timeline, (time - window->begin) / SB_TICK, series,
			       &(struct sb_cell){ .work = work });
}

int sb_window_add_completed(struct sb_window *window, const struct sb_slice *slice, unsigned series,
			    const struct sb_cell *cell)
{
	struct sb_amount done = { (double)cell->ops, (double)cell->bytes };

	if (is_inside(window, slice->opens))
		sb_amount_add(&window->totals[series].completed, done);
	return add_work(window, slice->opens, series, done);
}

/* The first edge of the window or of one of its intervals after `time`. */
static uint64_t next_edge(const struct sb_window *window, uint64_t time)
{
	uint64_t width = SB_TICK << window->timeline->shift;

	if (time < window->begin)
		return window->begin;
	if (time >= window->end)
		return SB_NEVER;
	return sb_min(time + width - (time - window->begin) % width, window->end);
}

static int add_share(struct sb_window *window, uint64_t time, const struct sb_span *span,
		     double share)
{
	return add_work(window, time, span->series,
			(struct sb_amount){ share, share * (double)span->bytes });
}

static int spread(struct sb_window *window, const struct sb_span *span)
{
	double length = (double)(span->ended - span->began);

	for (uint64_t from = span->began; from < span->ended;) {
		uint64_t to = sb_min(next_edge(window, from), span->ended);

		if (add_share(window, from, span, (double)(to - from) / length))
			return -ENOMEM;
		from = to;
	}
	return 0;
}

int sb_window_spread_carried(struct sb_window *window, const struct sb_slice *slice)
{
	for (unsigned i = 0; i < slice->carried_count; i++) {
		const struct sb_span *span = &slice->carried[i];

		/* Its whole work was added to the slice in which it completed, so take that back.
		 */
		if (add_share(window, slice->opens, span, -1) || spread(window, span))
			return -ENOMEM;
	}
	return 0;
}

void sb_window_cut(struct sb_window *window, uint64_t now)
{
	uint64_t ticks = sb_since(window->begin, now) / SB_TICK + 1;

	window->end = sb_min(window->end, window->begin + ticks * SB_TICK);
}
