/*
 * What has completed since the caller last looked, tick by tick, for live figures. Every count is
 * taken exactly once. One that arrives after its tick was taken goes with the next.
 */
#ifndef SB_RECENT_H
#define SB_RECENT_H

#include "core/timeline.h"

#define SB_RECENT_TICKS 64

struct sb_recent {
	unsigned series;
	uint64_t first;	       /* the oldest tick that has a row of its own */
	struct sb_cell *rows;  /* [SB_RECENT_TICKS][series], a ring */
	struct sb_cell *older; /* [series]: all before `first` */
};

/* Those that return an int return 0 or -ENOMEM. */
int sb_recent_init(struct sb_recent *recent, unsigned series);
int sb_recent_add(struct sb_recent *recent, uint64_t tick, unsigned series,
		  const struct sb_cell *cell);
/* Moves all ticks before this one into `older`. */
int sb_recent_advance(struct sb_recent *recent, uint64_t tick);
/* Empties `older`, once the caller has read it. */
void sb_recent_clear(struct sb_recent *recent);
void sb_recent_free(struct sb_recent *recent);

#endif
