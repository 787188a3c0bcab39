/*
 * A record of every operation. Each worker fills a ring of its own, without a lock, and one thread
 * empties them into a file. A full ring drops the record, so a slow file never slows the load.
 */
#ifndef SB_LOG_H
#define SB_LOG_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* storbench/results/operations.py reads these. */
struct sb_record {
	uint64_t time; /* of its completion, from the start of measuring */
	uint64_t latency, offset, size;
	uint32_t source; /* tells apart the jobs and runs that share a file */
	uint16_t thread;
	uint8_t series;
	uint8_t error; /* 0, or the kind's place in the run's errors, from 1 */
};

struct sb_ring {
	struct sb_record *records; /* NULL if nothing is logged */
	uint64_t mask;
	uint64_t full_at; /* the worker's own idea of it, which may lag */
	uint32_t source;
	_Atomic uint64_t filled;
	_Alignas(128) _Atomic uint64_t emptied;
};

/* Under the run's lock, except for `file`, which is the thread's once that has started. */
struct sb_log {
	pthread_t thread;
	bool started, ending, ended;
	bool feeds_samples; /* their width is no multiple of a tick, so slices can't */
	int file;	    /* or -1 */
	int error;	    /* that ended the writing */
	uint64_t kept;	    /* records */
	uint64_t cpu;
};

struct sb_run;

/*
 * Call it before the release. `file` is duplicated, and may be -1. `records` is the room in all
 * rings together. A failure is left in the run.
 */
void sb_log_start(struct sb_run *run, int file, uint32_t source, uint64_t records);

static inline void sb_ring_add(struct sb_ring *ring, struct sb_record record)
{
	uint64_t filled = atomic_load_explicit(&ring->filled, memory_order_relaxed);

	if (filled == ring->full_at) {
		ring->full_at =
			atomic_load_explicit(&ring->emptied, memory_order_acquire) + ring->mask + 1;
		if (filled == ring->full_at)
			return;
	}
	ring->records[filled & ring->mask] = record;
	atomic_store_explicit(&ring->filled, filled + 1, memory_order_release);
}

#endif
