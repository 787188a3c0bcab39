/* What a thread writes. */
#ifndef SB_DATA_H
#define SB_DATA_H

#include "block/job.h"
#include "core/payload.h"
#include "core/random.h"

struct sb_data {
	struct sb_payload payload;
	struct sb_payload last; /* as it was before the last write that was no duplicate */
	struct sb_random random;
};

/* Returns 0 or a negative errno. */
int sb_data_init(struct sb_data *data);

/* Fills the buffer of a write, in a job that has no pattern. */
void sb_data_fill(struct sb_data *data, const struct sb_block_job *job, struct sb_io *io);

#endif
