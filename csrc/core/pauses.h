/* Times in which operations were in flight and none completed, on any worker. */
#ifndef SB_PAUSES_H
#define SB_PAUSES_H

#include "core/recorder.h"

#define SB_MAX_PAUSES 1024

struct sb_pause {
	uint64_t began, ended;
};

struct sb_pauses {
	uint64_t last_active;  /* when the newest slice that holds a completion opened */
	uint64_t last_success; /* the same, leaving out errors, which may be timeouts */
	uint64_t last_resumed; /* when the process last came out of a suspension */
	uint64_t from, until;  /* the measured time; a pause outside it is not kept */
	struct sb_pause open;  /* one that has not ended, as far as it has got; or zeros */
	unsigned count;
	struct sb_pause items[SB_MAX_PAUSES]; /* the longest ones, in no order */
};

/* Takes each slice in which something completed. */
void sb_pauses_note(struct sb_pauses *pauses, const struct sb_slice *slice, bool has_success);

/* Takes the latest time since which a worker has had no answer, or 0 if none is waiting. */
void sb_pauses_note_open(struct sb_pauses *pauses, uint64_t since, uint64_t now);

#endif
