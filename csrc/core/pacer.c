#include "core/pacer.h"

#include <math.h>

#include "core/clock.h"

/* Enough that waking late does not lower the rate. */
#define CEILING_CREDIT (50 * SB_MILLISECOND)
#define SCHEDULE_STREAMS (UINT64_C(1) << 32)

static void advance(struct sb_pacer *pacer, double gap)
{
	uint64_t whole;

	pacer->fraction += gap;
	whole = (uint64_t)pacer->fraction;
	pacer->fraction -= (double)whole;
	pacer->due += whole;
}

static double next_gap(struct sb_pacer *pacer)
{
	return pacer->poisson ? -pacer->gap * log1p(-sb_random_unit(&pacer->random)) : pacer->gap;
}

void sb_pacer_init(struct sb_pacer *pacer, const struct sb_plan *plan, unsigned thread,
		   uint64_t start)
{
	*pacer = (struct sb_pacer){ 0 };
	if (plan->rate <= 0)
		return;
	pacer->due = start;
	pacer->credit = plan->prefetch ? plan->prefetch : CEILING_CREDIT;
	pacer->gap = (double)plan->threads * SB_SECOND / plan->rate;
	pacer->open_loop = plan->open_loop;
	pacer->poisson = plan->poisson;
	pacer->random = sb_random_stream(plan->seed, SCHEDULE_STREAMS + thread);
	/* Threads take turns, so that their even schedules add up to an even one. */
	advance(pacer, pacer->poisson ? next_gap(pacer) : (double)thread * SB_SECOND / plan->rate);
}

void sb_pacer_take(struct sb_pacer *pacer, uint64_t now)
{
	if (pacer->open_loop)
		pacer->backlog = sb_since(pacer->due, now);
	else if (sb_since(pacer->due, now) > pacer->credit)
		pacer->due = now - pacer->credit;
	advance(pacer, next_gap(pacer));
}
