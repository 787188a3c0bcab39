/* The worker loop that all queues share. Unless it reports, it takes no lock or memory. */
#ifndef SB_BLOCK_LOOP_H
#define SB_BLOCK_LOOP_H

#include "block/data.h"
#include "block/floor.h"
#include "block/offsets.h"
#include "block/opener.h"
#include "core/worker.h"

#define SB_DEPTH_LEVELS 7

struct sb_block_loop {
	struct sb_worker *worker;
	const struct sb_block_job *job;
	void *queue;
	struct sb_offsets offsets;
	struct sb_data data;
	struct sb_opener opener;
	struct sb_floor floor;
	const int *files;
	bool has_upkeep; /* see upkeep.h */
	bool prepares;	 /* each I/O, by making its data or by upkeep */
	bool is_plain;	 /* an I/O that succeeded only needs to be counted */
	struct sb_io *ios;
	struct sb_io **idle, **syncs; /* stacks of job->depth: free I/Os; syncs to submit */
	unsigned idle_count, sync_count, in_flight;
	unsigned batch;
	uint64_t next_review, sleeps; /* of `batch`; and the thread's, as of the last one */
	uint64_t in_grown_batches;    /* I/Os, while measuring */
	void *spare; /* one more buffer: the constant pattern, or scratch for verifying */
	uint64_t writes_since_sync;
	uint64_t checking_since, time_checking; /* whole passes that were just written */
	uint64_t burst_left;			/* I/Os until the next think time */
	uint64_t time_in_submit;		/* while measuring, at a depth above one */
	uint64_t sampled_reads,
		zero_reads;   /* I/Os that samples stand for: all, and those of zeros */
	int64_t until_sample; /* I/Os to pass over */
	uint64_t by_depth[SB_DEPTH_LEVELS]; /* I/Os that left 1, 2-3, ... 64 or more in flight */
};

void sb_block_loop_run(struct sb_block_loop *loop);

/* One that has just been made outside the queue. */
void sb_block_loop_count_sync(struct sb_block_loop *loop, const struct sb_io *io);

/* Tells Python of a region: its thread, its file, the blocks written, and its inode. */
void sb_block_loop_report(const struct sb_block_loop *loop, unsigned region);

#endif
