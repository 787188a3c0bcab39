#include "core/run.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/monitor.h"
#include "core/worker.h"

#define STACK_SIZE ((size_t)1 << 20)

struct sb_run *sb_run_create(const struct sb_engine *engine)
{
	struct sb_run *run = calloc(1, sizeof(*run));
	pthread_condattr_t monotonic;

	if (!run)
		return NULL;
	run->job = calloc(1, engine->job_size);
	if (!run->job) {
		free(run);
		return NULL;
	}
	run->engine = engine;
	run->references = 1;
	run->stopped = SB_NEVER;
	pthread_mutex_init(&run->lock, NULL);
	pthread_cond_init(&run->start_line, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&run->changed, &monotonic);
	pthread_condattr_destroy(&monotonic);
	return run;
}

void sb_run_drop(struct sb_run *run)
{
	bool last;

	pthread_mutex_lock(&run->lock);
	last = --run->references == 0;
	pthread_mutex_unlock(&run->lock);
	if (!last)
		return;
	for (unsigned i = 0; run->workers && i < run->plan.threads; i++) {
		sb_recorder_free(&run->workers[i].recorder);
		free(run->workers[i].ring.records);
	}
	for (int phase = 0; phase < SB_COOLDOWN; phase++)
		sb_recent_free(&run->recent[phase]);
	for (int phase = 0; phase < SB_PHASES; phase++)
		sb_timeline_free(&run->timelines[phase]);
	for (unsigned i = 0; i < run->errors.used; i++) {
		free(run->errors.items[i].example);
		free(run->errors.items[i].cause);
	}
	sb_plan_free(run->job, run->engine->fields);
	sb_plan_free(&run->plan, sb_plan_fields);
	pthread_cond_destroy(&run->changed);
	pthread_cond_destroy(&run->start_line);
	pthread_mutex_destroy(&run->lock);
	sb_pauses_free(&run->pauses);
	free(run->samples.rows);
	free(run->window.totals);
	free(run->outbox.data);
	free(run->workers);
	free(run->job);
	free(run);
}

static bool allocate_counters(struct sb_run *run)
{
	size_t size = run->plan.threads * sizeof(*run->workers);

	run->workers = aligned_alloc(_Alignof(struct sb_worker), size);
	if (!run->workers)
		return false;
	memset(run->workers, 0, size);
	for (unsigned i = 0; i < run->plan.threads; i++) {
		run->workers[i].run = run;
		run->workers[i].index = i;
		run->workers[i].busy_since = SB_NEVER;
		if (sb_recorder_init(&run->workers[i].recorder, run->plan.series,
				     run->plan.in_flight))
			return false;
	}
	for (int phase = 0; phase < SB_PHASES; phase++)
		if (sb_timeline_init(&run->timelines[phase], run->plan.series))
			return false;
	for (int phase = 0; phase < SB_COOLDOWN; phase++)
		if (sb_recent_init(&run->recent[phase], run->plan.series))
			return false;
	run->samples = (struct sb_samples){ .series = run->plan.op_series, .width = SB_SECOND };
	run->window.timeline = &run->timelines[SB_MEASURED];
	run->window.totals = calloc(run->plan.series, sizeof(*run->window.totals));
	run->pauses.held = calloc(run->plan.series, sizeof(*run->pauses.held));
	return run->window.totals && run->pauses.held;
}

/* Signals belong to the caller's threads; a fault must still be able to report itself. */
int sb_start_thread(pthread_t *thread, void *(*body)(void *), void *argument)
{
	sigset_t blocked, before;
	pthread_attr_t attributes;
	int error;

	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	error = pthread_create(thread, &attributes, body, argument);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_attr_destroy(&attributes);
	return error;
}

/* Returns whether the monitor started, and so will close the engine and finish the run. */
static bool start_threads(struct sb_run *run)
{
	pthread_t monitor;
	bool is_monitored;
	int error;

	/* Held throughout, so that no thread looks at `spawned` before it is final. */
	pthread_mutex_lock(&run->lock);
	error = sb_start_thread(&monitor, sb_monitor_main, run);
	is_monitored = !error;
	if (is_monitored) {
		run->references++;
		pthread_detach(monitor);
	}
	while (!error && run->spawned < run->plan.threads) {
		struct sb_worker *worker = &run->workers[run->spawned];

		error = sb_start_thread(&worker->thread, sb_worker_main, worker);
		if (!error)
			run->spawned++;
	}
	if (error)
		snprintf(run->failure, sizeof(run->failure),
			 "can't start thread %u: %s; use fewer threads or raise `ulimit -u`",
			 run->spawned + 1, strerror(error));
	pthread_mutex_unlock(&run->lock);
	if (error)
		sb_run_stop(run, true);
	return is_monitored;
}

void sb_run_spawn(struct sb_run *run)
{
	if (allocate_counters(run)) {
		if (run->engine->open(run) == 0 && start_threads(run))
			return; /* the monitor will close the engine and finish the run */
		run->engine->close(run);
	} else {
		sb_run_fail(run, "out of memory for the counters; use fewer threads");
	}
	run->finished = true;
}

void sb_run_wait_change(struct sb_run *run, uint64_t until)
{
	struct timespec time = sb_timespec(until);

	pthread_cond_timedwait(&run->changed, &run->lock, &time);
}

static bool is_finished(const struct sb_run *run)
{
	return run->finished;
}

static bool is_ready(const struct sb_run *run)
{
	return run->finished || run->waiting == run->plan.threads;
}

static bool wait_for(struct sb_run *run, bool (*condition)(const struct sb_run *), uint64_t timeout)
{
	uint64_t until = sb_now() + timeout;
	bool met;

	pthread_mutex_lock(&run->lock);
	while (!condition(run) && sb_now() < until)
		sb_run_wait_change(run, until);
	met = condition(run);
	pthread_mutex_unlock(&run->lock);
	return met;
}

bool sb_run_wait_ready(struct sb_run *run, uint64_t timeout)
{
	return wait_for(run, is_ready, timeout);
}

bool sb_run_wait_finished(struct sb_run *run, uint64_t timeout)
{
	return wait_for(run, is_finished, timeout);
}

void sb_run_release(struct sb_run *run, uint64_t start)
{
	const struct sb_plan *plan = &run->plan;
	uint64_t measured = start + plan->warmup;
	uint64_t end = plan->duration == SB_NEVER ? SB_NEVER : measured + plan->duration;
	bool cools = plan->cooldown && end != SB_NEVER;

	pthread_mutex_lock(&run->lock);
	if (!run->released && run->stopped == SB_NEVER) {
		run->begins[SB_WARMUP] = start;
		run->begins[SB_MEASURED] = measured;
		/* Without a cool-down, operations in flight at the end are waited for and count. */
		run->begins[SB_COOLDOWN] = cools ? end : SB_NEVER;
		run->begins[SB_PHASES] = SB_NEVER;
		run->duration_ends = end;
		run->window.begin = measured;
		run->window.end = plan->flushes && !cools ? SB_NEVER : end;
		run->cutoff = cools ? end + plan->cooldown : end;
		run->deadline = run->cutoff;
		run->released = true;
		pthread_cond_broadcast(&run->start_line);
	}
	pthread_mutex_unlock(&run->lock);
}

bool sb_run_set_sample_width(struct sb_run *run, uint64_t width)
{
	pthread_mutex_lock(&run->lock);
	if (!run->released) {
		run->samples.width = width;
		run->samples.is_exact = true;
		run->log.feeds_samples = width % SB_TICK != 0;
	}
	pthread_mutex_unlock(&run->lock);
	return width % SB_TICK != 0;
}

uint64_t sb_run_end(const struct sb_run *run)
{
	if (run->finished)
		return run->ended;
	/* The newest slices are still with the workers. */
	return sb_max(run->last_active + SB_TICK, sb_now() - 2 * SB_TICK);
}

uint64_t sb_run_busy_since(const struct sb_run *run)
{
	uint64_t earliest = SB_NEVER;

	for (unsigned i = 0; i < run->spawned; i++)
		earliest = sb_min(earliest, run->workers[i].busy_since);
	return earliest;
}

enum sb_phase sb_run_reported_phase(const struct sb_run *run)
{
	bool warmed = sb_min(run->stopped, sb_run_end(run)) >= run->begins[SB_MEASURED];

	return warmed || !run->plan.warmup ? SB_MEASURED : SB_WARMUP;
}

void sb_run_stop(struct sb_run *run, bool at_once)
{
	uint64_t now = sb_now();

	pthread_mutex_lock(&run->lock);
	run->stopped = sb_min(run->stopped, now);
	run->cutoff = sb_min(run->cutoff, now);
	if (!run->plan.flushes)
		sb_window_cut(&run->window, now);
	run->deadline = 0;
	if (at_once && !run->aborted)
		run->aborted = now;
	pthread_cond_broadcast(&run->start_line);
	pthread_mutex_unlock(&run->lock);
}

void sb_run_fail(struct sb_run *run, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	pthread_mutex_lock(&run->lock);
	if (!run->failure[0] && !run->finished)
		vsnprintf(run->failure, sizeof(run->failure), format, arguments);
	pthread_mutex_unlock(&run->lock);
	va_end(arguments);
	sb_run_stop(run, true);
}

struct sb_count *sb_counts_find(struct sb_counts *counts, const char *name)
{
	struct sb_count *count;

	for (count = counts->items; count < counts->items + counts->used; count++)
		if (strncmp(count->name, name, sizeof(count->name) - 1) == 0)
			return count;
	/* A server can invent error codes without end; the last place takes the overflow. */
	if (counts->used == SB_MAX_NAMES)
		return count - 1;
	counts->used++;
	snprintf(count->name, sizeof(count->name), "%s",
		 counts->used == SB_MAX_NAMES ? "other" : name);
	return count;
}

void sb_run_count(struct sb_run *run, const char *name, uint64_t amount)
{
	pthread_mutex_lock(&run->lock);
	sb_counts_find(&run->events, name)->by_phase[SB_MEASURED] += amount;
	pthread_mutex_unlock(&run->lock);
}

void sb_run_emit(struct sb_run *run, const void *data, size_t size)
{
	char *grown;

	pthread_mutex_lock(&run->lock);
	grown = realloc(run->outbox.data, run->outbox.size + size + 1);
	if (grown) {
		memcpy(grown + run->outbox.size, data, size);
		run->outbox = (struct sb_bytes){ grown, run->outbox.size + size };
	}
	pthread_mutex_unlock(&run->lock);
	if (!grown)
		sb_run_fail(run, "out of memory");
}
