/* What an engine's thread sees of the core: the start line, the deadline and its counters. */
#ifndef SB_WORKER_H
#define SB_WORKER_H

#include "core/pacer.h"
#include "core/run.h"

/* A thread's cost so far. Times are nanoseconds. */
struct sb_usage {
	uint64_t time, user, system, switches, preemptions, major_faults, minor_faults;
	uint64_t run_delay;		      /* ready to run, but waiting for a CPU */
	uint64_t device_read, device_written; /* bytes that the kernel passed to block devices */
};

struct sb_worker {
	/* Aligned so that two workers never share a cache line, or a prefetched pair of them. */
	_Alignas(128) struct sb_recorder recorder;
	struct sb_ring ring;
	struct sb_pacer pacer;
	struct sb_run *run;
	unsigned index;
	pthread_t thread; /* set by its creator, perhaps after it has started */
	pthread_t self;	  /* the same, set by the thread itself */
	_Atomic uint64_t waiting_since;
	_Atomic uint64_t busy_since; /* since when it has had operations in flight, or SB_NEVER */

	struct sb_usage usage[SB_PHASES + 1];  /* as each phase began, and at the end */
	struct sb_usage own_usage;	       /* of its thread, as last read */
	uint64_t helpers_user, helpers_system; /* CPU time that other threads spent for it */
	atomic_bool finished;		       /* `usage` is complete */
	struct sb_totals totals[SB_PHASES];    /* the monitor's, under the run's lock */
	uint64_t watched_wait; /* the monitor's: `waiting_since` at its last round */
	uint64_t silence;      /* the monitor's: how long that has stayed the same */
};

/* The calling thread's, without `time`. */
struct sb_usage sb_thread_usage(void);

/* How long the calling thread has waited for a CPU, or 0 where the kernel doesn't count that. */
uint64_t sb_thread_run_delay(void);

void *sb_worker_main(void *worker);

/*
 * Says that the worker is set up, and returns at the common start with its pacer running.
 * False means that the run ended first: tear down and return.
 */
bool sb_worker_start(struct sb_worker *worker);

/*
 * Stops the worker's clock. Call it before tearing down, which should not count. `work_remains`
 * says that time ran out, not the work.
 */
void sb_worker_finish(struct sb_worker *worker, bool work_remains);

/* Sleeps until `time`, the deadline or a stop, and returns the time then. */
uint64_t sb_worker_sleep(struct sb_worker *worker, uint64_t time);

/*
 * Counts a failed operation of `series` under `kind`, such as "EIO" or "503 SlowDown". The rest
 * describes this one; the first of each kind is kept. Ends the run if it may have no errors.
 * Returns the kind's number, for the log.
 */
unsigned sb_worker_error(struct sb_worker *worker, unsigned series, const char *kind,
			 const char *format, ...) __attribute__((format(printf, 4, 5)));

/* What the storage itself said of an error. The first of each kind is kept. */
void sb_worker_error_cause(struct sb_worker *worker, const char *kind, const char *cause);

/* As a kind of error, such as "EIO". */
const char *sb_errno_name(int error);

void sb_worker_turn_slice(struct sb_worker *worker, uint64_t now);
void sb_worker_report(struct sb_worker *worker, unsigned series, uint64_t ns, uint64_t bytes);

/* Tells the recorder the time. Call it before recording what completed at `now`. */
static inline void sb_worker_tick(struct sb_worker *worker, uint64_t now)
{
	worker->recorder.now = now;
	if (__builtin_expect(now >= worker->recorder.closes, 0))
		sb_worker_turn_slice(worker, now);
}

/* Counts one whole, successful operation, or one sample of another timing. */
static inline void sb_worker_record(struct sb_worker *worker, unsigned series, uint64_t ns,
				    uint64_t bytes)
{
	sb_stats_add(&worker->recorder.series[series], ns, bytes);
	if (__builtin_expect(worker->recorder.now - ns < worker->recorder.report_before, 0))
		sb_worker_report(worker, series, ns, bytes);
}

static inline bool sb_worker_is_logging(const struct sb_worker *worker)
{
	return worker->ring.records;
}

/* For each operation that was recorded, or that failed with what sb_worker_error() returned. */
static inline void sb_worker_log(struct sb_worker *worker, unsigned series, uint64_t ns,
				 uint64_t offset, uint64_t size, unsigned error)
{
	if (!sb_worker_is_logging(worker) || worker->recorder.phase != SB_MEASURED)
		return;
	sb_ring_add(&worker->ring,
		    (struct sb_record){
			    sb_since(worker->run->begins[SB_MEASURED], worker->recorder.now), ns,
			    offset, size, worker->ring.source, worker->index, series, error });
}

static inline bool sb_worker_may_issue(const struct sb_worker *worker, uint64_t now)
{
	return now < atomic_load_explicit(&worker->run->deadline, memory_order_relaxed);
}

/* For calls with no timeout of their own: since when the worker has waited, or 0 if it doesn't. */
static inline void sb_worker_waits(struct sb_worker *worker, uint64_t since)
{
	atomic_store_explicit(&worker->waiting_since, since, memory_order_relaxed);
}

/* SB_NEVER while no operation is in flight or due, so that this time is not taken for a pause. */
static inline void sb_worker_busy(struct sb_worker *worker, uint64_t since)
{
	atomic_store_explicit(&worker->busy_since, since, memory_order_relaxed);
}

#endif
