#include "core/monitor.h"

#include <inttypes.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/worker.h"

#define ROUND (50 * SB_MILLISECOND)
/* Timers and hypervisors seldom delay a round by more than this. */
#define LATE (20 * SB_MILLISECOND)
/* How long an aborted run waits for its workers: short enough for Ctrl-C to take under a second. */
#define GRACE (500 * SB_MILLISECOND)
/* A run with no known end may always have this many errors. */
#define ERRORS_TO_JUDGE 100
#define NO_MEMORY "out of memory for the timeline"

/* The monitor's own clocks. */
struct moment {
	uint64_t time, cpu;
	uint64_t queued; /* ready to run, but waiting for a CPU or for the run's lock */
};

static _Thread_local uint64_t lock_delay;

/* A thousand workers on a few CPUs can keep the lock for as long as a suspension lasts. */
static void take_lock(struct sb_run *run)
{
	uint64_t began;

	if (pthread_mutex_trylock(&run->lock) == 0)
		return;
	began = sb_now();
	pthread_mutex_lock(&run->lock);
	lock_delay += sb_now() - began;
}

static struct moment read_moment(void)
{
	uint64_t cpu = sb_read_clock(CLOCK_THREAD_CPUTIME_ID);

	return (struct moment){
		.time = sb_now(),
		.cpu = cpu,
		.queued = sb_thread_run_delay() + lock_delay,
	};
}

static void add_totals(struct sb_totals *totals, const struct sb_cell *cell)
{
	totals->ops += cell->ops;
	totals->bytes += cell->bytes;
	totals->errors += cell->errors;
}

static bool add_sample(struct sb_run *run, const struct sb_slice *slice, unsigned series,
		       const struct sb_cell *cell)
{
	struct sb_sample sample = { cell->ops, cell->bytes, cell->errors, cell->sum, cell->max };

	if (slice->phase != SB_MEASURED || run->log.feeds_samples)
		return true;
	return sb_samples_add(&run->samples, slice->tick * SB_TICK, series, sample);
}

/* Returns why it could not be stored, or NULL. */
static const char *gather_slice(struct sb_worker *worker, const struct sb_slice *slice)
{
	struct sb_run *run = worker->run;
	enum sb_phase phase = slice->phase;

	for (unsigned series = 0; series < run->plan.series; series++) {
		struct sb_cell cell = sb_cell_of(&slice->series[series]);

		if (!cell.ops && !cell.errors)
			continue;
		run->last_active = sb_max(run->last_active, slice->opens);
		if (sb_timeline_add(&run->timelines[phase], slice->tick, series, &cell) ||
		    sb_window_add_completed(&run->window, slice, series, &cell))
			return NO_MEMORY;
		if (phase != SB_COOLDOWN &&
		    sb_recent_add(&run->recent[phase], slice->tick, series, &cell))
			return NO_MEMORY;
		if (series >= run->plan.op_series)
			continue;
		if (series >= run->plan.counted_series)
			run->syncs += cell.ops;
		add_totals(&run->totals[phase], &cell);
		add_totals(&worker->totals[phase], &cell);
		if (!add_sample(run, slice, series, &cell))
			return SB_NO_ROOM_FOR_SAMPLES;
	}
	sb_pauses_count_held(&run->pauses, slice);
	return sb_window_spread_carried(&run->window, slice) ? NO_MEMORY : NULL;
}

/* Slices that come after the run was given up are dropped: its figures are already out. */
static void gather(struct sb_worker *worker)
{
	struct sb_run *run = worker->run;
	struct sb_slice *slice;

	while ((slice = sb_recorder_peek(&worker->recorder))) {
		const char *failure;

		take_lock(run);
		failure = run->finished ? NULL : gather_slice(worker, slice);
		pthread_mutex_unlock(&run->lock);
		sb_recorder_release(&worker->recorder, run->plan.series);
		if (failure)
			sb_run_fail(run, "%s", failure);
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

static void check_error_budget(struct sb_run *run, uint64_t now)
{
	const struct sb_totals *totals = &run->totals[SB_MEASURED];

	if (totals->errors && (double)totals->errors > error_budget(run, now))
		sb_run_fail(run,
			    "the error budget is spent: %" PRIu64 " of %" PRIu64
			    " operations failed, and max_error_rate is %g%%",
			    totals->errors, totals->ops + totals->errors,
			    run->plan.max_error_rate * 100);
}

/* Silence is added up round by round, which leaves out any time that the process was stopped. */
static void check_for_hang(struct sb_worker *worker, uint64_t now, uint64_t round)
{
	uint64_t since = atomic_load_explicit(&worker->waiting_since, memory_order_relaxed);
	struct sb_run *run = worker->run;

	if (since && since < now && since == worker->watched_wait)
		worker->silence += round;
	else
		worker->silence = 0;
	worker->watched_wait = since;
	if (worker->silence > run->plan.timeout)
		sb_run_fail(run,
			    "the storage hangs: thread %u saw nothing complete for %g s; "
			    "check the device, or raise `timeout` if it is that slow",
			    worker->index, (double)run->plan.timeout / SB_SECOND);
}

static void finish(struct sb_run *run, bool abandoned)
{
	uint64_t cpu = read_moment().cpu;

	pthread_mutex_lock(&run->lock);
	if (!run->finished) {
		for (unsigned i = 0; i < run->spawned; i++)
			if (run->workers[i].finished)
				run->ended =
					sb_max(run->ended, run->workers[i].usage[SB_PHASES].time);
		if (abandoned)
			run->ended = sb_max(run->ended, run->aborted);
		if (!sb_pauses_end(&run->pauses, sb_run_busy_since(run), SB_NEVER, run->ended))
			strcpy(run->failure, NO_MEMORY);
		run->monitor_cpu = cpu + run->log.cpu;
		run->abandoned = abandoned;
		run->finished = true;
		pthread_cond_broadcast(&run->changed);
	}
	pthread_mutex_unlock(&run->lock);
}

/* A round that ends late, and not for want of a free CPU, shows that the process was stopped. */
static void note_suspension(struct sb_run *run, const struct moment *from, const struct moment *to)
{
	uint64_t queued = sb_since(from->queued, to->queued), ran = to->cpu - from->cpu;
	uint64_t late = sb_since(from->time + ROUND + queued + ran, to->time);
	bool measuring =
		to->time > run->begins[SB_MEASURED] && from->time < run->begins[SB_COOLDOWN];

	if (run->released && !run->finished && measuring && late > LATE)
		run->suspended += late;
	/* Should memory run out here, a pause at that time is blamed on the storage. */
	if (late > SB_TICK)
		sb_periods_add(&run->pauses.suspensions,
			       (struct sb_period){ from->time, to->time });
}

/* A condition variable would take the lock again, and so hide that wait from take_lock(). */
static void sleep_while_working(struct sb_run *run, uint64_t until)
{
	struct timespec left = sb_timespec(sb_since(sb_now(), until));

	syscall(SYS_futex, &run->all_exited, FUTEX_WAIT_PRIVATE, 0, &left);
}

void sb_monitor_wake(struct sb_run *run)
{
	run->all_exited = 1;
	syscall(SYS_futex, &run->all_exited, FUTEX_WAKE_PRIVATE, 1);
}

/* Waits out one round, and moves `moment` to its end. False once every worker has exited. */
static bool next_round(struct sb_run *run, struct moment *moment)
{
	struct moment before = *moment;
	bool working;

	sleep_while_working(run, before.time + ROUND);
	*moment = read_moment();
	take_lock(run);
	note_suspension(run, &before, moment);
	working = run->exited < run->spawned;
	pthread_mutex_unlock(&run->lock);
	return working;
}

/* A log on storage that hangs must not keep the caller from the result. */
static void end_log(struct sb_run *run)
{
	uint64_t until = sb_now() + run->plan.timeout;
	bool started, ended;

	pthread_mutex_lock(&run->lock);
	run->log.ending = true;
	pthread_cond_broadcast(&run->changed);
	started = run->log.started;
	while (started && !run->log.ended && sb_now() < until) {
		sb_run_wait_change(run, sb_now() + ROUND);
		if (run->aborted)
			until = sb_min(until, run->aborted + GRACE);
	}
	ended = run->log.ended;
	pthread_mutex_unlock(&run->lock);
	if (started && !ended)
		finish(run, false);
	if (started)
		pthread_join(run->log.thread, NULL);
}

void *sb_monitor_main(void *argument)
{
	struct sb_run *run = argument;
	struct moment moment = read_moment();

	for (uint64_t last = moment.time; next_round(run, &moment); last = moment.time) {
		uint64_t now = moment.time, aborted = run->aborted;

		for (unsigned i = 0; i < run->spawned; i++) {
			gather(&run->workers[i]);
			check_for_hang(&run->workers[i], now, sb_min(now - last, 2 * ROUND));
		}
		check_error_budget(run, now);
		if (aborted && sb_since(aborted, now) > GRACE)
			finish(run, true);
	}
	for (unsigned i = 0; i < run->spawned; i++) {
		pthread_join(run->workers[i].thread, NULL);
		gather(&run->workers[i]);
	}
	run->engine->close(run);
	end_log(run);
	finish(run, false);
	sb_run_drop(run);
	return NULL;
}
