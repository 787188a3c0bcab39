/* A block job as Python lays it out (storbench/local/block_engine.py), and its workers' state. */
#ifndef SB_BLOCK_JOB_H
#define SB_BLOCK_JOB_H

#include <stdatomic.h>

#include "block/queue.h"
#include "core/plan.h"

#define SB_UNLIMITED UINT64_MAX
#define SB_OWN_CURSOR UINT64_MAX

/* An operation's series is its enum sb_op; service times follow, for all but syncs. */
#define SB_SERVICE_SERIES 4

enum sb_file_order {
	SB_FILES_IN_TURN,
	SB_FILES_WHOLE,
	SB_FILES_AT_RANDOM
};

enum sb_skew {
	SB_EVEN,
	SB_ZIPF,   /* by its exponent */
	SB_PARETO, /* by the power that an even draw is raised to */
	SB_NORMAL  /* by its standard deviation, as a share of the range */
};

/* The range of one file that one thread works in. A thread visits its regions in turn. */
struct sb_region_plan {
	uint64_t thread, file;
	uint64_t start, length;
	uint64_t first_byte; /* where its sequential cursor starts, from `start` */
	uint64_t cursor;     /* which shared cursor it follows instead, or SB_OWN_CURSOR */
	uint64_t order;	     /* seeds the random order of its blocks */
	uint64_t first_turn, turn_step; /* its places in that order, which threads may share */
	uint64_t byte_limit;
	uint64_t written; /* blocks that already hold verifiable data */
};

/* One of the sizes of an operation; `below` is the running total of their probabilities. */
struct sb_size_share {
	uint64_t size, below;
};

/* A part of a region, as fractions of it; `below` is the running total of the probabilities. */
struct sb_zone {
	double below, start, end;
};

struct sb_shared_cursor {
	_Alignas(128) _Atomic uint64_t position;
};

/* Probabilities are fractions of SB_CERTAIN. */
struct sb_block_job {
	struct sb_bytes queue; /* its name */
	uint64_t depth;
	uint64_t batch;		     /* the most to submit in one call */
	uint64_t largest_batch;	     /* what that may grow to while a thread is short of CPU */
	struct sb_bytes descriptors; /* int each; -1 will do for a file that the run opens */
	struct sb_bytes inodes;	     /* uint64_t each, of such files; 0 for one that it creates */
	struct sb_bytes directories; /* uint64_t each, of such files: which descriptor it is in */
	uint64_t claims;       /* the last so many descriptors are held until no I/O is in flight */
	struct sb_bytes names; /* the files': each ends with a NUL */
	struct sb_bytes is_device;		 /* a byte for each file */
	struct sb_bytes regions;		 /* struct sb_region_plan each, sorted by thread */
	struct sb_bytes op_limits;		 /* uint64_t for each thread */
	struct sb_bytes read_sizes, write_sizes; /* struct sb_size_share each, smallest first */
	uint64_t smallest, largest;		 /* of the sizes in use */
	struct sb_bytes weights;	      /* a uint64_t probability for each of SB_DRAWN_OPS */
	uint64_t random_reads, random_writes; /* probabilities */
	uint64_t align;			      /* of random offsets */
	uint64_t has_stride,
		stride;		/* the signed step between sequential offsets, if not the size */
	uint64_t trims_first;	/* is each write's range trimmed before it? */
	uint64_t repeats;	/* may a random offset come up twice in a pass? */
	uint64_t split_cursors; /* do reads and writes each have their own? */
	uint64_t skew;		/* enum sb_skew */
	double skew_by;
	struct sb_bytes zones;	    /* struct sb_zone each, or none for an even spread */
	uint64_t file_order;	    /* enum sb_file_order */
	uint64_t keeps_open;	    /* under open_files, when a pass is over */
	uint64_t file_burst;	    /* I/Os in one file before the order picks the next */
	uint64_t think_time, burst; /* idle this long after so many I/Os, or SB_UNLIMITED */
	uint64_t think_credit;	    /* how much of that time a ceiling makes up for */
	uint64_t capped_op; /* in a mix, the other takes its place whenever it would pass `cap` */
	double cap;	    /* operations per second over all threads; 0 for none */
	double read_floor, write_floor; /* operations per second that each thread must keep up */
	uint64_t floor_window;
	uint64_t least_idle; /* free places that the queue must have before it is refilled */
	uint64_t sync_every, sync_data_only, sync_at_end;
	uint64_t reports_syncs;	 /* is Python told of a region at each sync, and not at the end? */
	uint64_t flush_time;	 /* how long the last sync may rightly take, beyond the timeout */
	struct sb_bytes pattern; /* what to write over and over; empty for fresh data */
	uint64_t zeros_per_sector;
	uint64_t duplicates;	 /* the probability that a write repeats the data of the last */
	uint64_t verify_key;	 /* 0 for no verification */
	uint64_t data_key;	 /* writes blocks that can be verified; 0 for plain data */
	uint64_t verify_unit;	 /* the size of each such block; an I/O holds one or more */
	uint64_t any_writer;	 /* is a block good whichever run wrote it? */
	uint64_t reads_once;	 /* does a region end when each written block has been read? */
	struct sb_bytes extents; /* uint64_t each: where the I/Os of a verified cycle end */
	uint64_t verify_backlog; /* read back each so many writes; 0 for none */
	uint64_t nice;		 /* a signed step */
	uint64_t io_priority;	 /* as ioprio_set takes it; 0 to keep the caller's */
	uint64_t polled, write_through, advice; /* see struct sb_queue_config */
	uint64_t drop_each_pass;		/* from the page cache */
	uint64_t open_files; /* the most that a thread opens at once; 0 if all are open already */
	uint64_t open_flags, drop_cache, sync_on_close, unlink_each_pass; /* for those */

	const struct sb_queue_ops *ops;
	const char **paths;
	int *files; /* the run's own duplicates of the descriptors */
	unsigned file_count;
	struct sb_shared_cursor *cursors;
};

struct sb_run;
const char *sb_block_check(const struct sb_run *run);

static inline uint64_t sb_weight(const struct sb_block_job *job, enum sb_op op)
{
	return ((const uint64_t *)job->weights.data)[op];
}

static inline bool sb_opens_files(const struct sb_block_job *job)
{
	return job->open_files != 0;
}

#endif
