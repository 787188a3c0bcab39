#include "block/upkeep.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "block/turns.h"

static void sync_file(struct sb_block_loop *loop, unsigned file)
{
	struct sb_io io = { .op = SB_SYNC, .file = file, .submitted = sb_now() };

	sb_worker_waits(loop->worker, io.submitted + loop->job->flush_time);
	io.result = fsync(loop->files[file]) ? -errno : 0;
	sb_block_loop_count_sync(loop, &io);
}

/* Opens and closes take the run's time, but are no part of any I/O's latency. */
static bool open_file(struct sb_block_loop *loop, unsigned file, bool new_pass)
{
	int error;

	if (loop->opener.files[file].is_open)
		return true;
	sb_worker_waits(loop->worker, sb_now());
	if ((error = sb_opener_open(&loop->opener, file, new_pass)))
		sb_run_fail(loop->worker->run, "can't open %s: %s", loop->job->paths[file],
			    error == -ESTALE || error == -EEXIST ? "another file has taken its name"
								 : strerror(-error));
	return !error;
}

static void close_file(struct sb_block_loop *loop, unsigned file, bool syncs)
{
	const struct sb_block_job *job = loop->job;
	int error;

	if (syncs && !sb_run_is_aborted(loop->worker->run))
		sync_file(loop, file);
	sb_worker_waits(loop->worker, sb_now() + job->flush_time);
	if (job->ops->forget)
		job->ops->forget(loop->queue, file);
	if ((error = sb_opener_close(&loop->opener, file)))
		sb_run_fail(loop->worker->run, "can't close %s: %s", job->paths[file],
			    strerror(-error));
}

/* A whole pass is read back from the storage, not the page cache, and that time is kept apart. */
static void note_checking(struct sb_block_loop *loop, const struct sb_io *io)
{
	const struct sb_region *region = &loop->offsets.regions[io->region];
	uint64_t now, took;

	if (loop->job->verify_backlog < region->shuffle.count ||
	    (io->op == SB_READ) == (loop->checking_since != 0))
		return;
	now = sb_now();
	took = loop->checking_since ? now - loop->checking_since : 0;
	loop->time_checking += took;
	loop->floor.since += loop->floor.since ? took : 0;
	loop->checking_since = io->op == SB_READ ? now : 0;
	for (unsigned i = 0; loop->checking_since && i < loop->offsets.region_count; i++) {
		unsigned file = loop->offsets.regions[i].plan.file;

		if (sb_opens_files(loop->job) && !loop->opener.files[file].is_open)
			continue;
		sb_worker_waits(loop->worker, sb_now() + loop->job->flush_time);
		sb_worker_busy(loop->worker, SB_NEVER);
		if (loop->job->ops->forget)
			loop->job->ops->forget(loop->queue, file);
		if (fdatasync(loop->files[file]))
			sb_run_fail(loop->worker->run, "can't sync %s: %s", loop->job->paths[file],
				    strerror(errno));
		posix_fadvise(loop->files[file], 0, 0, POSIX_FADV_DONTNEED);
		sb_worker_busy(loop->worker, sb_now());
	}
}

static void drop_if_due(struct sb_block_loop *loop, const struct sb_io *io)
{
	struct sb_region *region = &loop->offsets.regions[io->region];

	if (region->since_drop + io->size > region->plan.length) {
		sb_worker_waits(loop->worker, sb_now() + loop->job->flush_time);
		sb_worker_busy(loop->worker, SB_NEVER);
		posix_fadvise(loop->files[io->file], (off_t)region->plan.start,
			      (off_t)region->plan.length, POSIX_FADV_DONTNEED);
		sb_worker_busy(loop->worker, sb_now());
		region->since_drop = 0;
	}
	region->since_drop += io->size;
}

bool sb_upkeep_before(struct sb_block_loop *loop, const struct sb_io *io)
{
	if (sb_opens_files(loop->job) && !open_file(loop, io->file, true))
		return false;
	if (loop->job->drop_each_pass)
		drop_if_due(loop, io);
	if (loop->job->verify_backlog)
		note_checking(loop, io);
	return true;
}

void sb_upkeep_after(struct sb_block_loop *loop, unsigned first_idle)
{
	for (unsigned i = first_idle; i < loop->idle_count; i++) {
		const struct sb_io *io = loop->idle[i];

		if (sb_turns_release(&loop->offsets, &loop->offsets.regions[io->region]))
			close_file(loop, io->file, loop->job->sync_on_close);
	}
}

void sb_upkeep_finish(struct sb_block_loop *loop)
{
	const struct sb_block_job *job = loop->job;

	sb_worker_busy(loop->worker, SB_NEVER); /* a final flush takes as long as its data needs */
	if (loop->checking_since)
		loop->time_checking += sb_now() - loop->checking_since;
	for (unsigned i = 0;
	     i < loop->offsets.region_count && !sb_run_is_aborted(loop->worker->run); i++) {
		unsigned file = loop->offsets.regions[i].plan.file;

		if (!sb_opens_files(job)) {
			if (job->sync_at_end)
				sync_file(loop, file);
		} else if (loop->opener.files[file].is_open) {
			close_file(loop, file, job->sync_at_end || job->sync_on_close);
		} else if (job->sync_at_end && loop->opener.files[file].was_opened &&
			   open_file(loop, file, false)) {
			close_file(loop, file, true);
		}
	}
}
