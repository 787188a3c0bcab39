/*
 * Times in which operations were in flight or failing, and none succeeded on any worker.
 *
 * Workers report every failure, but of their successes only the first in each slice, the first
 * after a failure, and those that began before their slice. So a pause ends at a known time, and
 * begins within a tick of the last success that was reported. All but `last_success` is under the
 * run's lock. `busy_since` is since when some worker has had operations in flight, or SB_NEVER.
 */
#ifndef SB_PAUSES_H
#define SB_PAUSES_H

#include <stddef.h>

#include "core/recorder.h"

/* A cgroup's throttle releases I/O every 100 ms, and TCP retransmits after 200 ms. */
#define SB_SHORTEST_PAUSE (500 * SB_MILLISECOND)

struct sb_period {
	uint64_t began, ended;
};

/* In order of time. */
struct sb_periods {
	struct sb_period *items;
	size_t count, capacity;
};

struct sb_pauses {
	_Atomic uint64_t last_success;
	struct sb_period failing; /* the latest failures that had no success between them */
	struct sb_periods ended;
	struct sb_periods suspensions; /* of this process, in which nothing could succeed */
	uint64_t *held; /* for each series, the operations that were in flight in a pause */
};

/* Those that return a bool give false if memory ran out. */
bool sb_periods_add(struct sb_periods *periods, struct sb_period period);
void sb_pauses_free(struct sb_pauses *pauses);

/* Needs no lock. False if the success may end a pause, and so must go to sb_pauses_end(). */
bool sb_pauses_note_success(struct sb_pauses *pauses, uint64_t now);

/* Ends any pause at `now`, with the success of an operation that `began`, or with the run. */
bool sb_pauses_end(struct sb_pauses *pauses, uint64_t busy_since, uint64_t began, uint64_t now);

void sb_pauses_note_failure(struct sb_pauses *pauses, uint64_t busy_since, uint64_t now);
void sb_pauses_count_held(struct sb_pauses *pauses, const struct sb_slice *slice);

/* Gives the pauses since the last success, as far as they have got, and returns their number. */
unsigned sb_pauses_open(const struct sb_pauses *pauses, uint64_t busy_since, uint64_t now,
			struct sb_period open[2]);

#endif
