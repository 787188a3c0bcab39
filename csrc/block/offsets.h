/* What one thread does next: which operation, how large, in which file and where. */
#ifndef SB_OFFSETS_H
#define SB_OFFSETS_H

#include "block/job.h"
#include "block/zipf.h"
#include "core/pacer.h"
#include "core/shuffle.h"

struct sb_region {
	struct sb_region_plan plan;
	struct sb_shuffle shuffle; /* of the aligned places where the smallest size fits */
	struct sb_zipf zipf;
	uint64_t turn, positions[2];
	uint64_t bytes_left;
	uint64_t since_drop;	      /* bytes since its pages were last dropped */
	uint64_t reads, unread_bytes; /* when verifying */

	/* When the run opens the files. */
	uint64_t pass_left; /* bytes */
	unsigned users;	    /* its I/Os that have been placed and are not over */
	bool is_open, is_closing;
};

struct sb_offsets {
	const struct sb_block_job *job;
	struct sb_random random;
	struct sb_region *regions;
	unsigned region_count, unspent, current;
	uint64_t ops_left;
	struct sb_pacer cap;
	struct sb_io trimmed; /* the write that follows, unless its size is 0 */
	/* When the run opens the files: the regions, with those first whose pass is over. */
	unsigned *order, passed, open_count;
	uint64_t stayed;		  /* I/Os of the current file_burst */
	uint64_t visited;		  /* bytes since it came to the current region */
	uint64_t ahead[SB_SHUFFLE_BATCH]; /* the simple job's next places, last first */
	unsigned ahead_count;
	int only_op; /* negative in a mix */
	bool simple; /* one region, one size, and each block once in random order */
	/* When verifying: every I/O of the thread, and an operation that had to wait for one. */
	const struct sb_io *ios;
	int postponed;
};

/* Returns 0 or -ENOMEM. `ios` are the thread's job->depth I/Os. */
int sb_offsets_init(struct sb_offsets *offsets, const struct sb_block_job *job, unsigned thread,
		    const struct sb_plan *run_plan, const struct sb_io *ios);
void sb_offsets_free(struct sb_offsets *offsets);

/*
 * Sets op, file, offset, size and generation of up to `count` I/Os and returns how many. Fewer
 * means that the work has run out, or that the next must wait for an I/O that is in flight.
 */
unsigned sb_offsets_next(struct sb_offsets *offsets, struct sb_io **ios, unsigned count);

static inline bool sb_is_spent(const struct sb_block_job *job, const struct sb_region *region)
{
	return region->bytes_left < job->smallest;
}

/* Counts an I/O. True if the next goes to the same region. */
static inline bool sb_burst_goes_on(struct sb_offsets *offsets, const struct sb_region *region)
{
	if (++offsets->stayed < offsets->job->file_burst && !region->is_closing &&
	    !sb_is_spent(offsets->job, region))
		return true;
	offsets->stayed = 0;
	return false;
}

static inline bool sb_offsets_remain(const struct sb_offsets *offsets)
{
	return offsets->ops_left && offsets->unspent;
}

#endif
