#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "files/worker.h"

#define FIELD(member) SB_FIELD(struct sb_files_job, member)

static const struct sb_field fields[] = {
	FIELD(descriptors),
	FIELD(weights),
	FIELD(sizes),
	FIELD(shares),
	FIELD(named),
	FIELD(fixed_files),
	FIELD(fixed_directories),
	FIELD(per_directory),
	FIELD(fixed_salt),
	FIELD(changing_salt),
	FIELD(block_size),
	FIELD(shuffled),
	FIELD(direct),
	FIELD(fsync),
	FIELD(drop_cache),
	FIELD(verify),
	FIELD(reads_back),
	FIELD(on_directories),
	FIELD(own_mode),
	FIELD(checks_mode),
	FIELD(grace),
	FIELD(flush_time),
	{ 0 },
};

static const char *const op_names[] = { "create", "stat", "read", "list", "rename", "delete" };

static int open_job(struct sb_run *run)
{
	struct sb_files_job *job = run->job;
	const int *descriptors = job->descriptors.data;
	size_t count = SB_COUNT(job->descriptors, int);

	if (!(job->files = calloc(count, sizeof(*job->files)))) {
		sb_run_fail(run, "out of memory; use fewer directories");
		return -1;
	}
	for (; job->opened < count; job->opened++) {
		int given = descriptors[job->opened];

		job->files[job->opened] = given < 0 ? -1 : fcntl(given, F_DUPFD_CLOEXEC, 0);
		if (given >= 0 && job->files[job->opened] < 0) {
			sb_run_fail(run, "can't open the directory: %s; raise `ulimit -n`",
				    strerror(errno));
			return -1;
		}
	}
	return 0;
}

static void close_job(struct sb_run *run)
{
	struct sb_files_job *job = run->job;

	for (unsigned i = 0; i < job->opened; i++)
		if (job->files[i] >= 0)
			close(job->files[i]);
	free(job->files);
}

static unsigned count_error(struct sb_worker *worker, const struct sb_file_task *task, int error)
{
	const char *kind = error ? sb_errno_name(error) : "corrupt";

	if (error == ENOSPC || error == EDQUOT)
		sb_run_fail(worker->run,
			    "no space or inodes are left for more files (see df and df "
			    "-i); free some, or use fewer or smaller files");
	return sb_worker_error(worker, task->op, kind, "%s on a %s of %.1000s: %s", kind,
			       op_names[task->op], task->name,
			       task->wrong ? task->wrong : strerror(error));
}

/* Returns the time afterwards. `due` is 0 unless there is a schedule. */
static uint64_t run_task(struct sb_file_worker *self, struct sb_file_task *task, uint64_t due)
{
	struct sb_worker *worker = self->worker;
	int error = sb_files_locate(self, task);
	uint64_t began = sb_now(), now, service, latency;
	unsigned kind = 0;

	sb_worker_waits(worker, began);
	error = error ? error : sb_files_perform(self, task);
	now = sb_now();
	sb_worker_tick(worker, now);
	service = sb_since(began + task->own_time, now);
	latency = due ? service + sb_since(due, began) : service;
	if (error == SB_GIVEN_UP) {
		if (!sb_run_is_aborted(worker->run))
			sb_run_count(worker->run, "files_unfinished", 1);
		if (task->op == SB_FILE_CREATE)
			self->share.tail--; /* so that it is not read back */
		return now;
	}
	if (error || task->wrong) {
		kind = count_error(worker, task, error);
	} else {
		sb_worker_record(worker, task->op, latency, task->moved);
		if (worker->recorder.phase == SB_MEASURED)
			self->entries += task->entries;
		if (due)
			sb_worker_record(worker, SB_FILE_OPS + task->op, service, task->moved);
	}
	sb_worker_log(worker, task->op, latency, task->number, task->moved, kind);
	return now;
}

/* Says whether work remains, which is so when the time ran out. */
static bool run_tasks(struct sb_file_worker *self)
{
	struct sb_worker *worker = self->worker;
	struct sb_pacer *pacer = &worker->pacer;
	uint64_t now = sb_now(), ops = 0, bytes = 0;
	struct sb_file_task task;

	while (ops < self->share.op_limit && bytes < self->share.byte_limit) {
		uint64_t due = pacer->open_loop ? pacer->due : 0;

		if (!sb_worker_may_issue(worker, now))
			return true;
		if (pacer->due > now) {
			now = sb_worker_sleep(worker, pacer->due);
			continue;
		}
		if (!sb_files_pick(self, &task)) {
			sb_run_count(worker->run, "threads_out_of_files", 1);
			break;
		}
		if (sb_pacer_is_on(pacer))
			sb_pacer_take(pacer, now);
		sb_worker_waits(worker, now); /* making its directory can hang too */
		now = run_task(self, &task, due);
		ops++;
		bytes += task.moved;
	}
	return false;
}

static void flush(const struct sb_file_worker *self)
{
	sb_worker_waits(self->worker, sb_now() + self->job->flush_time);
	sb_worker_busy(self->worker, SB_NEVER);
	if (syncfs(self->job->files[SB_CHANGING_ROOT]))
		sb_run_fail(self->worker->run, "can't sync the files: %s", strerror(errno));
}

/* Touched now, so that no page fault is timed. */
static char *new_buffer(size_t size)
{
	void *buffer;

	return posix_memalign(&buffer, getpagesize(), size) ? NULL : memset(buffer, 1, size);
}

static void work(struct sb_worker *worker)
{
	const struct sb_files_job *job = worker->run->job;
	struct sb_file_worker self = {
		.worker = worker,
		.job = job,
		.buffer = new_buffer(job->block_size * (job->verify ? 2 : 1)),
		/* Without blocking, should a name have become a pipe's. */
		.open_flags = O_RDONLY | O_NOFOLLOW | O_NOATIME | O_NONBLOCK | O_CLOEXEC,
		.rename_flags = RENAME_NOREPLACE,
	};

	sb_files_picker_init(&self);
	if (!self.buffer) {
		sb_run_fail(worker->run, "out of memory; lower `threads` or block_size");
	} else if (sb_worker_start(worker)) {
		bool work_remains;

		self.expected = self.buffer + job->block_size;
		work_remains = run_tasks(&self);
		if (job->flush_time && !sb_run_is_aborted(worker->run))
			flush(&self);
		sb_worker_finish(worker, work_remains);
		sb_run_count(worker->run, "entries_listed", self.entries);
		sb_run_emit(worker->run, &self.share, sizeof(self.share));
	}
	sb_files_picker_free(&self);
	free(self.buffer);
}

const struct sb_engine sb_files_engine = {
	.name = "files",
	.fields = fields,
	.job_size = sizeof(struct sb_files_job),
	.check = sb_files_check,
	.open = open_job,
	.work = work,
	.close = close_job,
};
