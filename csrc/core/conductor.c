#include "core/conductor.h"

#include <inttypes.h>

#include "core/worker.h"

#define ROUND (50 * SB_MILLISECOND)
/* How long a hurried run waits for its workers: short enough for Ctrl-C to take under a second. */
#define GRACE (500 * SB_MILLISECOND)
/* A run with no known end is judged once its budget allows this many errors. */
#define ERRORS_TO_JUDGE 100

static void add_totals(struct sb_totals *totals, const struct sb_cell *cell)
{
	totals->ops += cell->ops;
	totals->bytes += cell->bytes;
	totals->errors += cell->errors;
}

static bool gather_slice(struct sb_worker *worker, const struct sb_slice *slice)
{
	struct sb_run *run = worker->run;

	for (unsigned series = 0; series < run->plan.series; series++) {
		struct sb_cell cell = sb_cell_of(&slice->series[series]);

		if (!cell.ops && !cell.errors)
			continue;
		if (sb_timeline_add(&run->timelines[slice->phase], slice->tick, series, &cell))
			return false;
		if (series < run->plan.op_series) {
			add_totals(&run->totals[slice->phase], &cell);
			add_totals(&worker->totals[slice->phase], &cell);
		}
	}
	return true;
}

/* Slices that come after the run was given up are dropped: its figures are already out. */
static void gather(struct sb_worker *worker)
{
	struct sb_run *run = worker->run;
	struct sb_slice *slice;

	while ((slice = sb_recorder_peek(&worker->recorder))) {
		bool stored;

		pthread_mutex_lock(&run->lock);
		stored = run->finished || gather_slice(worker, slice);
		pthread_mutex_unlock(&run->lock);
		sb_recorder_release(&worker->recorder, run->plan.series);
		if (!stored)
			sb_run_fail(run, "out of memory for the timeline");
	}
}

/* The most errors that the whole run could have and pass, at its pace so far. */
static double error_budget(const struct sb_run *run, uint64_t now)
{
	const struct sb_totals *totals = &run->totals[SB_MEASURED];
	const struct sb_plan *plan = &run->plan;
	double allowed = plan->max_error_rate * (double)(totals->ops + totals->errors);
	uint64_t elapsed = sb_since(run->begins[SB_MEASURED], now);

	if (plan->expected_ops)
		return plan->max_error_rate *
		       (double)sb_max(plan->expected_ops, totals->ops + totals->errors);
	if (plan->duration == SB_NEVER)
		return allowed < ERRORS_TO_JUDGE ? ERRORS_TO_JUDGE : allowed;
	/* The newest slices are still with the workers, so the counts cover less than this. */
	elapsed = sb_max(sb_since(2 * SB_TICK, elapsed), 1);
	return allowed * (double)sb_max(plan->duration, elapsed) / (double)elapsed;
}

static void watch_errors(struct sb_run *run, uint64_t now)
{
	const struct sb_totals *totals = &run->totals[SB_MEASURED];

	if (totals->errors && (double)totals->errors > error_budget(run, now))
		sb_run_fail(run,
			    "the error budget is spent: %" PRIu64 " of %" PRIu64
			    " operations failed, and max_error_rate is %g%%",
			    totals->errors, totals->ops + totals->errors,
			    run->plan.max_error_rate * 100);
}

static void watch_for_hang(const struct sb_worker *worker, uint64_t now)
{
	uint64_t since = atomic_load_explicit(&worker->waiting_since, memory_order_relaxed);
	struct sb_run *run = worker->run;

	if (since && sb_since(since, now) > run->plan.timeout)
		sb_run_fail(run,
			    "the storage hangs: thread %u saw nothing complete for %g s; "
			    "check the device, or raise timeout if it is that slow",
			    worker->index, (double)run->plan.timeout / SB_SECOND);
}

static void finish(struct sb_run *run, bool abandoned)
{
	struct timespec cpu;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
	pthread_mutex_lock(&run->lock);
	if (!run->finished) {
		for (unsigned i = 0; i < run->spawned; i++)
			if (run->workers[i].finished)
				run->ended =
					sb_max(run->ended, run->workers[i].usage[SB_PHASES].time);
		if (abandoned)
			run->ended = sb_max(run->ended, run->hurried);
		run->conductor_cpu = (uint64_t)cpu.tv_sec * SB_SECOND + (uint64_t)cpu.tv_nsec;
		run->abandoned = abandoned;
		run->finished = true;
		pthread_cond_broadcast(&run->changed);
	}
	pthread_mutex_unlock(&run->lock);
}

/* Waits out one round; false once every worker has exited. */
static bool next_round(struct sb_run *run)
{
	bool working;

	pthread_mutex_lock(&run->lock);
	if (run->exited < run->spawned)
		sb_run_wait_change(run, sb_now() + ROUND);
	working = run->exited < run->spawned;
	pthread_mutex_unlock(&run->lock);
	return working;
}

void *sb_conductor_main(void *argument)
{
	struct sb_run *run = argument;

	while (next_round(run)) {
		uint64_t now = sb_now(), hurried = run->hurried;

		for (unsigned i = 0; i < run->spawned; i++) {
			gather(&run->workers[i]);
			watch_for_hang(&run->workers[i], now);
		}
		watch_errors(run, now);
		if (hurried && sb_since(hurried, now) > GRACE)
			finish(run, true);
	}
	for (unsigned i = 0; i < run->spawned; i++) {
		pthread_join(run->workers[i].thread, NULL);
		gather(&run->workers[i]);
	}
	run->engine->close(run);
	finish(run, false);
	sb_run_drop(run);
	return NULL;
}
