/*
 * A run: worker threads that an engine drives, and a monitor thread that gathers their counts
 * and ends the run when it must. Nothing here knows Python.
 *
 * A worker stuck in the kernel can't be ended. The monitor then gives the run up, so that the
 * caller gets what was counted, and stays behind to free it. An engine must therefore own all
 * that its workers touch: a descriptor from Python, above all, is duplicated.
 */
#ifndef SB_RUN_H
#define SB_RUN_H

#include <pthread.h>

#include "core/log.h"
#include "core/pauses.h"
#include "core/plan.h"
#include "core/recent.h"
#include "core/samples.h"
#include "core/window.h"

#define SB_MESSAGE_SIZE 1536
#define SB_MAX_NAMES 64
#define SB_NO_ROOM_FOR_SAMPLES "the log has over 4 million rows, or memory ran out; use wider rows"

struct sb_run;
struct sb_worker;

struct sb_engine {
	const char *name;
	const struct sb_field *fields; /* where the plan's entries go in the job */
	size_t job_size; /* of run->job: the engine's plan, then what its workers share */
	/* Returns what is wrong with the job, or NULL. The plan has passed sb_plan_check(). */
	const char *(*check)(const struct sb_run *run);
	/* Before any thread starts. Returns 0, or nonzero after sb_run_fail(). */
	int (*open)(struct sb_run *run);
	/* A worker's life: set up, sb_worker_start(), the loop, sb_worker_finish(), tear down. */
	void (*work)(struct sb_worker *worker);
	/* Optional: a message from Python while the workers run, such as new credentials. */
	void (*receive)(struct sb_run *run, const void *message, size_t size);
	/* After the last worker, and also when open() failed. */
	void (*close)(struct sb_run *run);
};

/* Something counted by name: a kind of error, or an event such as a resend. */
struct sb_count {
	char name[64];
	uint64_t by_phase[SB_PHASES];
	char *example, *cause; /* of the first such error: its whole message, and what was said */
};

struct sb_counts {
	unsigned used;
	struct sb_count items[SB_MAX_NAMES];
};

struct sb_totals {
	uint64_t ops, bytes, errors;
};

struct sb_run {
	const struct sb_engine *engine;
	struct sb_plan plan;
	void *job;
	struct sb_worker *workers;

	/* Fixed before the workers leave the start line. A phase that never comes is SB_NEVER. */
	uint64_t begins[SB_PHASES + 1];
	uint64_t duration_ends;
	_Atomic uint64_t deadline;   /* nothing is issued from then on; a stop makes it 0 */
	_Atomic uint64_t aborted;    /* when operations in flight ceased to be wanted, or 0 */
	_Atomic uint32_t all_exited; /* the futex that the monitor sleeps on */

	/* The rest is under the lock. */
	pthread_mutex_t lock;
	pthread_cond_t changed, start_line;
	unsigned references, spawned, waiting, exited;
	bool released, finished, abandoned;
	uint64_t stopped, ended; /* when a stop was asked for, or SB_NEVER; when work ceased */
	uint64_t cutoff;	 /* when issuing ends or ended: the deadline, or an earlier stop */
	uint64_t last_active;	 /* when the newest slice that holds a completion opened */
	uint64_t monitor_cpu;
	uint64_t suspended; /* how long the process was kept from running while it measured */
	struct sb_window window;
	char failure[SB_MESSAGE_SIZE];
	struct sb_counts errors, events;
	struct sb_totals totals[SB_PHASES]; /* over the series that are operations */
	uint64_t syncs;			    /* among those, in all phases */
	struct sb_timeline timelines[SB_PHASES];
	struct sb_recent recent[SB_COOLDOWN]; /* of the phases before it */
	struct sb_samples samples;	      /* of the measured operations */
	struct sb_pauses pauses;
	struct sb_log log;
	struct sb_bytes outbox;
};

/*
 * For the caller, in this order: create, fill `plan` and `job`, spawn, wait until ready, release,
 * wait until finished, read under the lock, drop. A failure at any step is left in `failure`, and
 * the run then finishes by itself. The waits say whether it happened within `timeout`.
 */
struct sb_run *sb_run_create(const struct sb_engine *engine);
void sb_run_spawn(struct sb_run *run);
bool sb_run_wait_ready(struct sb_run *run, uint64_t timeout);
void sb_run_release(struct sb_run *run, uint64_t start);
bool sb_run_wait_finished(struct sb_run *run, uint64_t timeout);
void sb_run_drop(struct sb_run *run);

/* Before the release: keep samples of exactly this width. Says whether that takes a log. */
bool sb_run_set_sample_width(struct sb_run *run, uint64_t width);

/* When work ceased or, while it goes on, how far the counts reach. */
uint64_t sb_run_end(const struct sb_run *run);

/* Since when some worker has had operations in flight, or SB_NEVER. */
uint64_t sb_run_busy_since(const struct sb_run *run);

/* The phase to report: the measured one, or the warm-up of a run that never got past it. */
enum sb_phase sb_run_reported_phase(const struct sb_run *run);

/* The rest may be called from any thread, without the lock. */

/* Issue nothing more. On an abort, operations in flight are not waited for either. */
void sb_run_stop(struct sb_run *run, bool at_once);

/* Aborts the run. The first failure is kept: one line with the cause and a remedy. */
void sb_run_fail(struct sb_run *run, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds to a named counter of the result. Takes the lock: for rare events and final sums. */
void sb_run_count(struct sb_run *run, const char *name, uint64_t amount);

/* Appends to the bytes that Python collects. Takes the lock. */
void sb_run_emit(struct sb_run *run, const void *data, size_t size);

static inline bool sb_run_is_aborted(const struct sb_run *run)
{
	return atomic_load_explicit(&run->aborted, memory_order_relaxed) != 0;
}

/* For the core's own use. The caller holds the lock. */
struct sb_count *sb_counts_find(struct sb_counts *counts, const char *name);
void sb_run_wait_change(struct sb_run *run, uint64_t until);
/* Returns 0 or an errno. */
int sb_start_thread(pthread_t *thread, void *(*body)(void *), void *argument);

#endif
