#include "block/loop.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "block/upkeep.h"
#include "block/verify.h"

#define SAMPLING_GROWTH 1024
#define SAMPLE_SIZE 4096
#define REVIEW_INTERVAL (2 * SB_MILLISECOND)
#define REAP_PAUSE (100 * SB_MILLISECOND)

static const char *const op_names[] = { "read", "write", "trim", "sync" };

static void count_error(struct sb_block_loop *loop, const struct sb_io *io, const char *kind,
			const char *detail)
{
	const char *name = loop->job->paths[io->file];
	struct sb_worker *worker = loop->worker;
	unsigned error;

	if (io->op == SB_SYNC)
		error = sb_worker_error(worker, io->op, kind, "%s on a sync of %s: %s", kind, name,
					detail);
	else
		error = sb_worker_error(worker, io->op, kind,
					"%s on a %s of %u bytes at offset %" PRIu64 " of %s: %s",
					kind, op_names[io->op], io->size, io->offset, name, detail);
	sb_worker_log(worker, io->op, worker->recorder.now - io->submitted, io->offset, io->size,
		      error);
}

static void count_success(struct sb_worker *worker, const struct sb_io *io, uint64_t ns)
{
	sb_worker_record(worker, io->op, ns, io->size);
	sb_worker_log(worker, io->op, ns, io->offset, io->size, 0);
}

static __attribute__((cold)) void fail(struct sb_block_loop *loop, const struct sb_io *io)
{
	struct sb_run *run = loop->worker->run;
	const char *name = loop->job->paths[io->file];
	char detail[80];

	if (io->result == -ENOSPC || io->result == -EDQUOT)
		sb_run_fail(run, "no space is left for %s; free some, or use a smaller size", name);
	if (io->result >= 0) {
		snprintf(detail, sizeof(detail), "only %d bytes moved; did it shrink or fill up?",
			 io->result);
		count_error(loop, io, io->op == SB_READ ? "short read" : "short write", detail);
	} else {
		count_error(loop, io, sb_errno_name(-io->result), strerror(-io->result));
	}
	if (loop->job->verify_key && io->op == SB_WRITE)
		sb_run_fail(run, "a write to %s failed, so what it holds can't be verified", name);
}

void sb_block_loop_count_sync(struct sb_block_loop *loop, const struct sb_io *io)
{
	uint64_t now = sb_now();

	sb_worker_tick(loop->worker, now);
	if (io->result)
		fail(loop, io);
	else
		count_success(loop->worker, io, now - io->submitted);
}

void sb_block_loop_report(const struct sb_block_loop *loop, unsigned region)
{
	const struct sb_region_plan *plan = &loop->offsets.regions[region].plan;
	uint64_t inode = sb_opens_files(loop->job) ? sb_opener_inode(&loop->opener, plan->file) : 0;
	uint64_t row[] = { plan->thread, plan->file, plan->written, inode };

	sb_run_emit(loop->worker->run, row, sizeof(row));
}

static bool passes_verification(struct sb_block_loop *loop, const struct sb_io *io)
{
	char detail[160];
	const char *kind = sb_verify_check(loop->job, io, loop->spare, detail, sizeof(detail));

	if (kind)
		count_error(loop, io, kind, detail);
	return !kind;
}

static void fill(struct sb_block_loop *loop, struct sb_io *io)
{
	const struct sb_block_job *job = loop->job;

	io->buffer = io->op == SB_WRITE && job->pattern.size ? loop->spare : io->own_buffer;
	if (io->op == SB_WRITE && !job->pattern.size)
		sb_data_fill(&loop->data, job, io);
}

/* False if the run has failed. */
static bool get_ready(struct sb_block_loop *loop, struct sb_io **ios, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		if (loop->has_upkeep && !sb_upkeep_before(loop, ios[i]))
			return false;
		fill(loop, ios[i]);
	}
	return true;
}

/* `now` is from before the call, and so is every I/O's latency. Returns a later time. */
static inline uint64_t submit(struct sb_block_loop *loop, struct sb_io **ios, unsigned count,
			      uint64_t now)
{
	uint64_t after;
	unsigned taken;
	int error = 0;

	for (unsigned i = 0; i < count; i++)
		ios[i]->submitted = now;
	sb_worker_waits(loop->worker, now);
	taken = loop->job->ops->submit(loop->queue, ios, count, &error);
	loop->in_flight += taken;
	if (taken < count) {
		sb_run_fail(loop->worker->run, "%s can't submit: %s; try another engine",
			    loop->job->ops->name, strerror(-error));
		return now;
	}
	if (loop->worker->recorder.phase == SB_MEASURED)
		loop->by_depth[sb_min(31 - __builtin_clz(loop->in_flight), SB_DEPTH_LEVELS - 1)] +=
			count;
	if (loop->job->depth == 1)
		return now;
	after = sb_now();
	if (loop->worker->recorder.phase == SB_MEASURED) {
		loop->time_in_submit += after - now;
		loop->in_grown_batches +=
			count > loop->job->batch && ios != loop->syncs ? count : 0;
	}
	return after;
}

/* Places the I/Os that are due, one at a time, since each uses up a turn of the schedule. */
static unsigned place_paced(struct sb_block_loop *loop, struct sb_io **ios, unsigned most,
			    uint64_t now)
{
	struct sb_pacer *pacer = &loop->worker->pacer;
	unsigned count = 0;

	while (count < most && pacer->due <= now &&
	       sb_offsets_next(&loop->offsets, ios + count, 1)) {
		struct sb_io *io = ios[count++];

		io->due = pacer->due;
		/* Reading back is no part of the load whose rate is limited. */
		if (io->op != SB_READ || !loop->job->verify_backlog)
			sb_pacer_take(pacer, now);
	}
	return count;
}

/* Submits one batch from the top of the idle stack; false if there was nothing to submit. */
static inline bool issue_batch(struct sb_block_loop *loop, uint64_t *now)
{
	unsigned most = sb_min(sb_min(loop->idle_count, loop->batch), loop->burst_left), count;
	struct sb_io **ios = loop->idle + loop->idle_count - most;

	if (!most || !sb_worker_may_issue(loop->worker, *now))
		return false;
	count = sb_pacer_is_on(&loop->worker->pacer) ? place_paced(loop, ios, most, *now)
						     : sb_offsets_next(&loop->offsets, ios, most);
	if (!count)
		return false;
	if (loop->prepares) {
		if (!get_ready(loop, ios, count))
			return false;
		/* Making data is our cost, not the storage's. */
		*now = sb_now();
	}
	*now = submit(loop, ios, count, *now);
	if (count < most)
		memmove(ios, ios + count, (most - count) * sizeof(struct sb_io *));
	loop->idle_count -= count;
	loop->burst_left -= count;
	return true;
}

/* A sync takes the place of the write that made it due, so it covers that write. */
static bool becomes_sync(struct sb_block_loop *loop, struct sb_io *io)
{
	if (io->op != SB_WRITE || ++loop->writes_since_sync < loop->job->sync_every)
		return false;
	loop->writes_since_sync = 0;
	io->op = SB_SYNC;
	io->offset = io->size = 0;
	loop->syncs[loop->sync_count++] = io;
	return true;
}

static void complete(struct sb_block_loop *loop, struct sb_io *io, uint64_t now)
{
	struct sb_worker *worker = loop->worker;
	const struct sb_block_job *job = loop->job;
	bool open_loop = worker->pacer.open_loop && io->op != SB_SYNC;

	io->in_flight = false;
	if (io->result != (int32_t)io->size) {
		fail(loop, io);
	} else if (!job->verify_key || io->op != SB_READ || passes_verification(loop, io)) {
		count_success(worker, io, now - (open_loop ? io->due : io->submitted));
		if (open_loop)
			sb_worker_record(worker, SB_SERVICE_SERIES + io->op, now - io->submitted,
					 io->size);
		if (sb_has_floor(job) && !loop->checking_since)
			sb_floor_count(&loop->floor, worker, io->op);
		/* Once any I/O has failed, a later sync may succeed with the data gone. */
		if (job->reports_syncs && io->op == SB_SYNC && !sb_run_is_aborted(worker->run))
			sb_block_loop_report(loop, io->region);
		if (job->sync_every && becomes_sync(loop, io))
			return;
	}
	loop->idle[loop->idle_count++] = io;
}

static __attribute__((cold)) void complete_rare(struct sb_block_loop *loop, struct sb_io *io,
						uint64_t now)
{
	sb_worker_tick(loop->worker, now);
	if (io->result == (int32_t)io->size)
		sb_worker_record(loop->worker, io->op, now - io->submitted, io->size);
	else
		fail(loop, io);
}

static inline void complete_plain(struct sb_block_loop *loop, struct sb_io **done, int count,
				  uint64_t now)
{
	struct sb_stats *series = loop->worker->recorder.series;
	uint64_t report_before = loop->worker->recorder.report_before;

	for (int i = 0; i < count; i++) {
		struct sb_io *io = done[i];

		if (__builtin_expect(
			    io->result == (int32_t)io->size && io->submitted >= report_before, 1))
			sb_stats_add(&series[io->op], now - io->submitted, io->size);
		else
			complete_rare(loop, io, now);
	}
	loop->idle_count += count;
}

/*
 * Storage that was never written reads as zeros. The first reads are all sampled, and then ever
 * fewer, each standing for the gap to the next, so a run of any length gives a fair estimate at no
 * cost. The gaps count I/Os, not batches: zeros come back sooner, and so in larger batches.
 */
static __attribute__((cold)) void sample_reads(struct sb_block_loop *loop, struct sb_io **ios,
					       int count)
{
	if (loop->job->verify_key || !sb_weight(loop->job, SB_READ))
		loop->until_sample = INT64_MAX;
	while (loop->until_sample < 0) {
		const struct sb_io *io = ios[count + loop->until_sample];
		const char *data = io->buffer;
		uint64_t gap = 1 + loop->sampled_reads / SAMPLING_GROWTH;

		loop->until_sample += (int64_t)gap;
		if (io->op != SB_READ || io->result <= 0 ||
		    loop->worker->recorder.phase != SB_MEASURED)
			continue;
		loop->sampled_reads += gap;
		if (!data[0] && !memcmp(data, data + 1, sb_min(io->result, SAMPLE_SIZE) - 1))
			loop->zero_reads += gap;
	}
}

/* Waits for completions, but not past the next I/O that could be issued. */
static inline uint64_t time_to_wait(const struct sb_block_loop *loop, uint64_t now)
{
	const struct sb_pacer *pacer = &loop->worker->pacer;

	if (pacer->due > now && loop->idle_count && sb_offsets_remain(&loop->offsets) &&
	    sb_worker_may_issue(loop->worker, now))
		return pacer->due - now;
	return SB_NEVER;
}

static inline uint64_t reap(struct sb_block_loop *loop, uint64_t now)
{
	const struct sb_block_job *job = loop->job;
	struct sb_io **done = loop->idle + loop->idle_count;
	int count = job->ops->reap(loop->queue, done, time_to_wait(loop, now));

	now = sb_now();
	if (count < 0) {
		sb_run_fail(loop->worker->run, "%s can't reap: %s; try another engine",
			    job->ops->name, strerror(-count));
		/* The kernel may still use the buffers, so this is waited out like a hang. */
		sb_sleep(REAP_PAUSE);
		return sb_now();
	}
	loop->in_flight -= count;
	if (count)
		sb_worker_waits(loop->worker, now);
	if ((loop->until_sample -= count) < 0)
		sample_reads(loop, done, count);
	if (now >= loop->worker->recorder.closes || !loop->is_plain) {
		sb_worker_tick(loop->worker, now);
		for (int i = 0; i < count; i++)
			complete(loop, done[i], now);
		if (sb_opens_files(job))
			sb_upkeep_after(loop, done - loop->idle);
		/* All this may have taken long enough to show in the next I/O's latency. */
		return sb_now();
	}
	complete_plain(loop, done, count, now);
	return count > 1 ? sb_now() : now;
}

/* When a thread with nothing in flight may go on. */
static uint64_t resume_time(struct sb_block_loop *loop, uint64_t now)
{
	struct sb_pacer *pacer = &loop->worker->pacer;
	uint64_t end = now + loop->job->think_time;

	if (loop->burst_left)
		return pacer->due;
	loop->burst_left = loop->job->burst;
	if (sb_pacer_is_on(pacer) && !loop->job->think_credit && pacer->due < end)
		pacer->due = end;
	return end;
}

/* A trim's write is issued even once time is up, so that no block is left discarded. */
static __attribute__((cold)) bool issue_owed_write(struct sb_block_loop *loop, uint64_t *now)
{
	struct sb_io **ios = loop->idle + loop->idle_count - 1;

	if (!loop->offsets.trimmed.size || sb_run_is_aborted(loop->worker->run) ||
	    !sb_offsets_next(&loop->offsets, ios, 1) || !get_ready(loop, ios, 1))
		return false;
	ios[0]->due = sb_now();
	*now = submit(loop, ios, 1, ios[0]->due);
	loop->idle_count--;
	return true;
}

/* A thread that has not slept since the last review is short of CPU, not waiting for storage. */
static __attribute__((cold)) uint64_t review_batch(struct sb_block_loop *loop)
{
	const struct sb_block_job *job = loop->job;
	uint64_t sleeps = sb_thread_usage().switches, now = sb_now();

	if (sleeps == loop->sleeps)
		loop->batch = sb_min(2 * loop->batch, job->largest_batch);
	else
		loop->batch = sb_max(loop->batch / 2, job->batch);
	loop->sleeps = sleeps;
	loop->next_review = now + REVIEW_INTERVAL;
	return now;
}

void sb_block_loop_run(struct sb_block_loop *loop)
{
	struct sb_worker *worker = loop->worker;
	const struct sb_block_job *job = loop->job;
	uint64_t now = sb_now();

	loop->is_plain = !job->verify_key && !job->sync_every && !sb_opens_files(job) &&
			 !sb_has_floor(job) && !worker->pacer.open_loop &&
			 !sb_worker_is_logging(worker);
	loop->has_upkeep = sb_opens_files(job) || job->drop_each_pass || job->verify_backlog;
	loop->prepares = loop->has_upkeep || sb_weight(job, SB_WRITE);
	worker->pacer.credit += job->think_credit;
	loop->burst_left = job->burst;
	loop->batch = job->batch;
	loop->next_review = job->largest_batch > job->batch ? now + REVIEW_INTERVAL : SB_NEVER;
	for (;;) {
		if (now >= loop->next_review)
			now = review_batch(loop);
		if (loop->sync_count && !sb_run_is_aborted(worker->run))
			now = submit(loop, loop->syncs, loop->sync_count, now);
		loop->sync_count = 0;
		if (loop->idle_count >= loop->job->least_idle)
			while (issue_batch(loop, &now) && loop->idle_count)
				;
		if (loop->in_flight)
			now = reap(loop, now);
		else if (sb_offsets_remain(&loop->offsets) && sb_worker_may_issue(worker, now))
			now = sb_worker_sleep(worker, resume_time(loop, now));
		else if (!issue_owed_write(loop, &now))
			break;
	}
	sb_upkeep_finish(loop);
}
