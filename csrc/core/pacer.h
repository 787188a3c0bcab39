/*
 * When a worker's next operation is due. In an open loop the schedule never slips, so a stall
 * shows in the latency of every operation that fell due during it. Under a ceiling, time that
 * was lost beyond a credit is forgotten, so a stall is made up for only as far as that goes.
 */
#ifndef SB_PACER_H
#define SB_PACER_H

#include "core/plan.h"
#include "core/random.h"

struct sb_pacer {
	uint64_t due;	      /* always 0 without a rate */
	uint64_t backlog;     /* how far an open loop was behind when it last could issue */
	uint64_t credit;      /* the lateness that a ceiling makes up for */
	double gap, fraction; /* nanoseconds; the part of one that `due` can't hold */
	bool open_loop, poisson;
	struct sb_random random;
};

void sb_pacer_init(struct sb_pacer *pacer, const struct sb_plan *plan, unsigned thread,
		   uint64_t start);

/* Uses up the turn at `pacer->due`, which has come. Only for a pacer that is on. */
void sb_pacer_take(struct sb_pacer *pacer, uint64_t now);

static inline bool sb_pacer_is_on(const struct sb_pacer *pacer)
{
	return pacer->due != 0;
}

#endif
