/*
 * The work done inside the measured window, which is what rates are taken from. An operation is
 * counted where it completes, but its work is spread evenly over the time that it took. So one
 * that was in flight at an edge of the window gives the window only its share.
 */
#ifndef SB_WINDOW_H
#define SB_WINDOW_H

#include "core/timeline.h"

/* One series' amounts that belong to no interval. */
struct sb_window_totals {
	struct sb_amount completed; /* whole operations, inside the window */
	struct sb_amount overrun;   /* work after its end */
};

struct sb_window {
	uint64_t begin, end;
	struct sb_timeline *timeline;	 /* of the measured phase; its cells get the work */
	struct sb_window_totals *totals; /* for each series */
};

/* Both return 0 or -ENOMEM. */

/* Takes what `series` completed in the slice, as if all its work had been done there. */
int sb_window_add_completed(struct sb_window *window, const struct sb_slice *slice, unsigned series,
			    const struct sb_cell *cell);
/* Moves the work of the operations that began before the slice to where it was done. */
int sb_window_spread_carried(struct sb_window *window, const struct sb_slice *slice);

/* Ends the window early, with the tick that holds `now`, since workers' slices end there too. */
void sb_window_cut(struct sb_window *window, uint64_t now);

#endif
