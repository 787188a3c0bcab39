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
	uint64_t last_resumed; /* when the process last came out of a suspension */
	unsigned count;
	struct sb_pause items[SB_MAX_PAUSES]; /* the longest ones, in no order */
};

/* Takes each slice in which something completed. */
void sb_pauses_note(struct sb_pauses *pauses, const struct sb_slice *slice);

#endif
