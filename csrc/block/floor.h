/* The least rates that a thread must keep up, judged window by window. */
#ifndef SB_FLOOR_H
#define SB_FLOOR_H

#include "block/job.h"
#include "core/worker.h"

struct sb_floor {
	uint64_t since;
	uint64_t ops[2]; /* reads, and writes or trims */
};

static inline bool sb_has_floor(const struct sb_block_job *job)
{
	return job->read_floor > 0 || job->write_floor > 0;
}

/* Counts an I/O that succeeded. Fails the run if that ends a window which was too slow. */
void sb_floor_count(struct sb_floor *floor, struct sb_worker *worker, enum sb_op op);

#endif
