#include "core/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "core/monitor.h"

/* The longest that a sleeping worker takes to notice a stop. */
#define NAP (50 * SB_MILLISECOND)
#define RUSAGE_BLOCK 512

static uint64_t timeval_ns(struct timeval time)
{
	return (uint64_t)time.tv_sec * SB_SECOND + (uint64_t)time.tv_usec * 1000;
}

struct sb_usage sb_thread_usage(void)
{
	struct rusage usage;

	/* Reading this clock makes the kernel account for the time since its last tick. */
	sb_read_clock(CLOCK_THREAD_CPUTIME_ID);
	getrusage(RUSAGE_THREAD, &usage);
	return (struct sb_usage){
		.user = timeval_ns(usage.ru_utime),
		.system = timeval_ns(usage.ru_stime),
		.switches = usage.ru_nvcsw,
		.preemptions = usage.ru_nivcsw,
		.major_faults = usage.ru_majflt,
		.minor_faults = usage.ru_minflt,
		.device_read = (uint64_t)usage.ru_inblock * RUSAGE_BLOCK,
		.device_written = (uint64_t)usage.ru_oublock * RUSAGE_BLOCK,
	};
}

/* It is the second field of schedstat. */
uint64_t sb_thread_run_delay(void)
{
	int fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
	char text[64] = "";
	const char *second;

	if (fd < 0)
		return 0;
	second = read(fd, text, sizeof(text) - 1) > 0 ? strchr(text, ' ') : NULL;
	close(fd);
	return second ? strtoull(second, NULL, 10) : 0;
}

/* Only the worker's own thread can read its usage. A helper thread gets the last that was read. */
static struct sb_usage usage_at(struct sb_worker *worker, uint64_t now)
{
	struct sb_usage usage;

	if (pthread_equal(pthread_self(), worker->self)) {
		worker->own_usage = sb_thread_usage();
		worker->own_usage.run_delay = sb_thread_run_delay();
	}
	usage = worker->own_usage;
	usage.time = now;
	usage.user += worker->helpers_user;
	usage.system += worker->helpers_system;
	return usage;
}

/* Notes the usage as the start of every phase after the worker's own, up to `phase`. */
static void note_usage(struct sb_worker *worker, unsigned phase, uint64_t now)
{
	struct sb_usage usage = usage_at(worker, now);

	for (unsigned next = worker->recorder.phase + 1; next <= phase; next++)
		worker->usage[next] = usage;
}

static void open_slice(struct sb_worker *worker, uint64_t now)
{
	const uint64_t *begins = worker->run->begins;
	enum sb_phase phase = worker->recorder.phase;
	uint64_t end = worker->run->duration_ends;
	uint64_t tick, opens, closes;

	while (now >= begins[phase + 1])
		phase++;
	if (phase != worker->recorder.phase)
		note_usage(worker, phase, now);
	tick = sb_since(begins[phase], now) / SB_TICK;
	opens = begins[phase] + tick * SB_TICK;
	closes = sb_min(opens + SB_TICK, begins[phase + 1]);
	/* No slice spans the end of the duration, so each is inside the window or outside it. */
	if (now < end)
		closes = sb_min(closes, end);
	else
		opens = sb_max(opens, end);
	sb_recorder_open(&worker->recorder, phase, tick, opens, closes);
}

void sb_worker_turn_slice(struct sb_worker *worker, uint64_t now)
{
	sb_recorder_close(&worker->recorder);
	open_slice(worker, now);
}

static void report_success(struct sb_run *run, uint64_t began, uint64_t now)
{
	bool is_kept;

	if (sb_pauses_note_success(&run->pauses, now))
		return;
	pthread_mutex_lock(&run->lock);
	is_kept = run->finished || sb_pauses_end(&run->pauses, sb_run_busy_since(run), began, now);
	pthread_mutex_unlock(&run->lock);
	if (!is_kept)
		sb_run_fail(run, "out of memory");
}

void sb_worker_report(struct sb_worker *worker, unsigned series, uint64_t ns, uint64_t bytes)
{
	struct sb_recorder *recorder = &worker->recorder;
	struct sb_span span = { recorder->now - ns, recorder->now, bytes, series };
	/* An open loop's latency runs from the due time, so it can't tell when the I/O began. */
	bool is_from_due = worker->pacer.open_loop && series < worker->run->plan.op_series;

	if (!is_from_due || recorder->report_before == SB_NEVER)
		report_success(worker->run, span.began, span.ended);
	recorder->report_before = recorder->opens;
	if (!is_from_due && span.began < recorder->opens)
		sb_recorder_carry(recorder, span);
}

static uint64_t nap(const struct sb_worker *worker, uint64_t now, uint64_t time)
{
	uint64_t deadline = atomic_load_explicit(&worker->run->deadline, memory_order_relaxed);

	sb_sleep(sb_min(sb_since(now, sb_min(time, deadline)), NAP));
	return sb_now();
}

uint64_t sb_worker_sleep(struct sb_worker *worker, uint64_t time)
{
	uint64_t now = sb_now();

	sb_worker_waits(worker, 0);
	while (now < time && sb_worker_may_issue(worker, now)) {
		sb_worker_busy(worker, SB_NEVER);
		now = nap(worker, now, time);
		sb_worker_tick(worker, now);
	}
	if (worker->busy_since == SB_NEVER && sb_worker_may_issue(worker, now))
		sb_worker_busy(worker, now);
	return now;
}

bool sb_worker_start(struct sb_worker *worker)
{
	struct sb_run *run = worker->run;
	uint64_t now;
	bool released;

	pthread_mutex_lock(&run->lock);
	if (++run->waiting == run->plan.threads)
		pthread_cond_broadcast(&run->changed);
	while (!run->released && run->stopped == SB_NEVER)
		pthread_cond_wait(&run->start_line, &run->lock);
	released = run->released;
	pthread_mutex_unlock(&run->lock);
	if (!released)
		return false;
	now = sb_now();
	while (now < run->begins[SB_WARMUP]) {
		if (!sb_worker_may_issue(worker, now))
			return false;
		now = nap(worker, now, run->begins[SB_WARMUP]);
	}
	worker->usage[SB_WARMUP] = usage_at(worker, now);
	sb_pacer_init(&worker->pacer, &run->plan, worker->index, run->begins[SB_WARMUP]);
	open_slice(worker, now);
	sb_worker_busy(worker, now);
	return true;
}

/* N evenly spaced operations take N gaps. Ending before the last would overstate the rate. */
static void sit_out_turn(struct sb_worker *worker)
{
	const struct sb_pacer *pacer = &worker->pacer;
	double others = pacer->gap - pacer->gap / (double)worker->run->plan.threads;

	if (sb_pacer_is_on(pacer) && !pacer->poisson)
		sb_worker_sleep(worker, sb_since((uint64_t)others, pacer->due));
}

/* Operations that fell due but were never issued have no latency, so the backlog shows them. */
static void note_unissued(struct sb_worker *worker)
{
	struct sb_run *run = worker->run;

	pthread_mutex_lock(&run->lock);
	worker->pacer.backlog = sb_since(worker->pacer.due, sb_min(run->cutoff, sb_now()));
	pthread_mutex_unlock(&run->lock);
}

void sb_worker_finish(struct sb_worker *worker, bool work_remains)
{
	if (work_remains && worker->pacer.open_loop)
		note_unissued(worker);
	sit_out_turn(worker);
	/* What an abort left in flight was still waiting at the end of the run. */
	if (!sb_run_is_aborted(worker->run))
		sb_worker_busy(worker, SB_NEVER);
	sb_worker_waits(worker, 0);
	note_usage(worker, SB_PHASES, sb_now());
	sb_recorder_close(&worker->recorder);
	worker->finished = true;
}

const char *sb_errno_name(int error)
{
	static const char *const names[] = {
		[EIO] = "EIO",
		[ENOSPC] = "ENOSPC",
		[EDQUOT] = "EDQUOT",
		[EINVAL] = "EINVAL",
		[EROFS] = "EROFS",
		[EFBIG] = "EFBIG",
		[EAGAIN] = "EAGAIN",
		[ENODEV] = "ENODEV",
		[ETIMEDOUT] = "ETIMEDOUT",
		[ESTALE] = "ESTALE",
		[ENOTCONN] = "ENOTCONN",
		[ENOENT] = "ENOENT",
		[EACCES] = "EACCES",
		[EEXIST] = "EEXIST",
		[EPERM] = "EPERM",
		[EOPNOTSUPP] = "EOPNOTSUPP",
		/* What the block layer makes of a lost path, a failed target or bad media. */
		[ENOLINK] = "ENOLINK",
		[EREMOTEIO] = "EREMOTEIO",
		[EBADE] = "EBADE",
		[ENODATA] = "ENODATA",
		[EILSEQ] = "EILSEQ",
		[ENXIO] = "ENXIO",
		[ENOMEM] = "ENOMEM",
		[EBUSY] = "EBUSY",
		/* A file system that is damaged, or has lost its server. */
		[EUCLEAN] = "EUCLEAN",
		[EBADMSG] = "EBADMSG",
		[ESHUTDOWN] = "ESHUTDOWN",
		[ECONNABORTED] = "ECONNABORTED",
		[ECONNRESET] = "ECONNRESET",
		[EHOSTDOWN] = "EHOSTDOWN",
	};

	if ((size_t)error < sizeof(names) / sizeof(*names) && names[error])
		return names[error];
	return strerror(error);
}

unsigned sb_worker_error(struct sb_worker *worker, unsigned series, const char *kind,
			 const char *format, ...)
{
	struct sb_run *run = worker->run;
	char example[SB_MESSAGE_SIZE];
	struct sb_count *count;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(example, sizeof(example), format, arguments);
	va_end(arguments);
	worker->recorder.series[series].errors++;
	worker->recorder.report_before = SB_NEVER;
	pthread_mutex_lock(&run->lock);
	sb_pauses_note_failure(&run->pauses, sb_run_busy_since(run), worker->recorder.now);
	count = sb_counts_find(&run->errors, kind);
	count->by_phase[worker->recorder.phase]++;
	if (!count->example)
		count->example = strdup(example);
	pthread_mutex_unlock(&run->lock);
	if (run->plan.max_error_rate == 0)
		sb_run_fail(run, "%s", example);
	return count - run->errors.items + 1;
}

void sb_worker_error_cause(struct sb_worker *worker, const char *kind, const char *cause)
{
	struct sb_run *run = worker->run;
	struct sb_count *count;

	pthread_mutex_lock(&run->lock);
	count = sb_counts_find(&run->errors, kind);
	if (!count->cause)
		count->cause = strdup(cause);
	pthread_mutex_unlock(&run->lock);
}

static int pin(const struct sb_worker *worker)
{
	const struct sb_bytes *list = &worker->run->plan.cpus;
	const uint64_t *cpus = list->data;
	cpu_set_t set;

	if (!list->size)
		return 0;
	CPU_ZERO(&set);
	CPU_SET(cpus[worker->index % (list->size / sizeof(*cpus))], &set);
	return pthread_setaffinity_np(pthread_self(), sizeof(set), &set);
}

void *sb_worker_main(void *argument)
{
	struct sb_worker *worker = argument;
	struct sb_run *run = worker->run;
	int error = pin(worker);

	prctl(PR_SET_NAME, "storbench");
	/* The default slack of 50 us would be added to every paced operation's latency. */
	prctl(PR_SET_TIMERSLACK, 1);
	worker->self = pthread_self();
	if (error)
		sb_run_fail(run, "can't pin thread %u: %s; check `cpus`", worker->index,
			    strerror(error));
	else
		run->engine->work(worker);
	pthread_mutex_lock(&run->lock);
	if (++run->exited == run->spawned)
		sb_monitor_wake(run);
	pthread_mutex_unlock(&run->lock);
	return NULL;
}
