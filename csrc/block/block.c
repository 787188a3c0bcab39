/* Sets up a block job and its workers, and tears them down. */
#include "block/block.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "block/loop.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define IOPRIO_OF_THREAD 1 /* IOPRIO_WHO_PROCESS, which older headers lack */
#define FIELD(member) SB_FIELD(struct sb_block_job, member)

static const struct sb_field fields[] = {
	FIELD(queue),
	FIELD(depth),
	FIELD(batch),
	FIELD(largest_batch),
	FIELD(descriptors),
	FIELD(claims),
	FIELD(inodes),
	FIELD(directories),
	FIELD(names),
	FIELD(is_device),
	FIELD(regions),
	FIELD(op_limits),
	FIELD(read_sizes),
	FIELD(write_sizes),
	FIELD(smallest),
	FIELD(largest),
	FIELD(weights),
	FIELD(random_reads),
	FIELD(random_writes),
	FIELD(align),
	FIELD(has_stride),
	FIELD(stride),
	FIELD(trims_first),
	FIELD(repeats),
	FIELD(split_cursors),
	FIELD(skew),
	FIELD(skew_by),
	FIELD(zones),
	FIELD(file_order),
	FIELD(file_burst),
	FIELD(keeps_open),
	FIELD(think_time),
	FIELD(burst),
	FIELD(think_credit),
	FIELD(capped_op),
	FIELD(cap),
	FIELD(read_floor),
	FIELD(write_floor),
	FIELD(floor_window),
	FIELD(least_idle),
	FIELD(sync_every),
	FIELD(sync_data_only),
	FIELD(sync_at_end),
	FIELD(reports_syncs),
	FIELD(flush_time),
	FIELD(pattern),
	FIELD(zeros_per_sector),
	FIELD(duplicates),
	FIELD(verify_key),
	FIELD(data_key),
	FIELD(verify_unit),
	FIELD(any_writer),
	FIELD(reads_once),
	FIELD(extents),
	FIELD(verify_backlog),
	FIELD(nice),
	FIELD(io_priority),
	FIELD(polled),
	FIELD(write_through),
	FIELD(advice),
	FIELD(drop_each_pass),
	FIELD(open_files),
	FIELD(open_flags),
	FIELD(drop_cache),
	FIELD(sync_on_close),
	FIELD(unlink_each_pass),
	{ 0 },
};

static const struct sb_queue_ops *find_queue(const char *name)
{
	static const struct sb_queue_ops *const queues[] = { &sb_uring_queue, &sb_aio_queue,
							     &sb_sync_queue,  &sb_mmap_queue,
							     &sb_null_queue,  NULL };
	const struct sb_queue_ops *const *ops = queues;

	while (*ops && strcmp((*ops)->name, name) != 0)
		ops++;
	return *ops;
}

static int open_queue(const struct sb_queue_ops *ops, const struct sb_queue_config *config,
		      void **queue)
{
	int error;

	*queue = calloc(1, ops->size(config));
	error = *queue ? ops->open(*queue, config) : -ENOMEM;
	if (error) {
		free(*queue);
		*queue = NULL;
	}
	return error;
}

static void close_queue(const struct sb_queue_ops *ops, void *queue)
{
	if (queue && ops->close)
		ops->close(queue);
	free(queue);
}

int sb_block_probe(const char *name)
{
	const struct sb_queue_ops *ops = find_queue(name);
	struct sb_queue_config config = { .depth = 1 };
	void *queue;
	int error;

	if (!ops)
		return -ENOENT;
	error = open_queue(ops, &config, &queue);
	close_queue(ops, queue);
	return error;
}

static const char *remedy_for(int error)
{
	switch (error) {
	case EAGAIN:
		return "there are too few aio slots: lower queue_depth or raise fs.aio-max-nr";
	case ENOMEM:
		return "lower queue_depth or `threads`, or raise the locked memory of `ulimit -l`";
	case EMFILE:
		return "use fewer threads or files, or raise `ulimit -n`";
	default:
		return "try another engine";
	}
}

static int open_job(struct sb_run *run)
{
	struct sb_block_job *job = run->job;
	const int *descriptors = job->descriptors.data;
	size_t count = job->descriptors.size / sizeof(*descriptors);
	size_t cursors_size = (count + 1) * sizeof(*job->cursors);

	job->ops = find_queue(job->queue.data);
	job->files = calloc(count + 1, sizeof(*job->files));
	job->cursors = aligned_alloc(_Alignof(struct sb_shared_cursor), cursors_size);
	job->paths = calloc(count + 1, sizeof(*job->paths));
	if (!job->ops || !job->files || !job->cursors || !job->paths) {
		sb_run_fail(run, "can't set up the %s engine", (const char *)job->queue.data);
		return -1;
	}
	memset(job->cursors, 0, cursors_size);
	for (size_t i = 0; i < count - job->claims; i++)
		job->paths[i] =
			i ? job->paths[i - 1] + strlen(job->paths[i - 1]) + 1 : job->names.data;
	for (; job->file_count < count; job->file_count++) {
		int given = descriptors[job->file_count];
		int file = given < 0 ? given : fcntl(given, F_DUPFD_CLOEXEC, 0);

		if (file < 0 && given >= 0) {
			sb_run_fail(run, "can't open the targets: %s; %s", strerror(errno),
				    remedy_for(EMFILE));
			return -1;
		}
		job->files[job->file_count] = file;
	}
	return 0;
}

static void close_job(struct sb_run *run)
{
	struct sb_block_job *job = run->job;

	for (unsigned i = 0; i < job->file_count; i++)
		if (job->files[i] >= 0)
			close(job->files[i]);
	free(job->paths);
	free(job->files);
	free(job->cursors);
}

static size_t round_up(size_t size, size_t unit)
{
	return (size + unit - 1) / unit * unit;
}

/* Touched now, so that no page fault is timed. Huge pages keep a large I/O in one segment. */
static void *map_buffers(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	if (size >= HUGE_PAGE)
		madvise(memory, size, MADV_HUGEPAGE);
	/* A fork elsewhere in the process would turn pages under direct I/O into copies. */
	madvise(memory, size, MADV_DONTFORK);
	return memset(memory, 0, size);
}

static void deal_buffers(struct sb_block_loop *loop, char *memory, size_t buffer_size)
{
	const struct sb_block_job *job = loop->job;
	const struct sb_bytes *pattern = &job->pattern;

	for (; loop->idle_count < job->depth; memory += buffer_size) {
		struct sb_io *io = &loop->ios[loop->idle_count];

		io->buffer = io->own_buffer = memory;
		loop->idle[loop->idle_count++] = io;
	}
	loop->spare = memory;
	for (size_t at = 0; pattern->size && at < job->largest; at += pattern->size)
		memcpy(memory + at, pattern->data, sb_min(pattern->size, job->largest - at));
}

static int set_up(struct sb_block_loop *loop, struct sb_queue_config *config)
{
	const struct sb_block_job *job = loop->job;
	size_t buffer_size = round_up(job->largest, getpagesize());
	bool needs_spare = job->pattern.size || job->verify_key;
	int error;

	config->memory_size = (job->depth + needs_spare) * buffer_size;
	config->memory = map_buffers(config->memory_size);
	loop->ios = calloc(job->depth, sizeof(*loop->ios));
	loop->idle = calloc(job->depth, sizeof(struct sb_io *));
	loop->syncs = calloc(job->depth, sizeof(struct sb_io *));
	if (!config->memory || !loop->ios || !loop->idle || !loop->syncs)
		return -ENOMEM;
	deal_buffers(loop, config->memory, buffer_size);
	error = sb_offsets_init(&loop->offsets, job, loop->worker->index, &loop->worker->run->plan,
				loop->ios);
	if (!error)
		error = sb_data_init(&loop->data);
	if (!error && sb_opens_files(job))
		error = sb_opener_init(&loop->opener, job);
	for (unsigned i = 0; !error && sb_opens_files(job) && i < loop->offsets.region_count; i++)
		sb_opener_expect(&loop->opener, loop->offsets.regions[i].plan.file);
	loop->files = config->files = sb_opens_files(job) ? loop->opener.descriptors : job->files;
	return error ? error : open_queue(job->ops, config, &loop->queue);
}

static void tear_down(struct sb_block_loop *loop, const struct sb_queue_config *config)
{
	close_queue(loop->job->ops, loop->queue);
	sb_offsets_free(&loop->offsets);
	sb_opener_free(&loop->opener);
	if (config->memory)
		munmap(config->memory, config->memory_size);
	free(loop->ios);
	free(loop->idle);
	free(loop->syncs);
}

static void report_depths(const struct sb_block_loop *loop)
{
	static const char *const names[SB_DEPTH_LEVELS] = {
		"depth_1", "depth_2", "depth_4", "depth_8", "depth_16", "depth_32", "depth_64",
	};

	for (unsigned level = 0; level < SB_DEPTH_LEVELS; level++)
		sb_run_count(loop->worker->run, names[level], loop->by_depth[level]);
}

static void report_regions(const struct sb_block_loop *loop)
{
	const struct sb_block_job *job = loop->job;

	if (job->reports_syncs || !(sb_opens_files(job) || job->verify_key))
		return;
	for (unsigned i = 0; i < loop->offsets.region_count; i++)
		sb_block_loop_report(loop, i);
}

/* On Linux both priorities are the calling thread's own. */
static bool take_priority(struct sb_run *run)
{
	const struct sb_block_job *job = run->job;

	errno = 0;
	if ((job->nice && nice((int)job->nice) == -1 && errno) ||
	    (job->io_priority && syscall(SYS_ioprio_set, IOPRIO_OF_THREAD, 0, job->io_priority))) {
		sb_run_fail(run, "can't set the priority: %s; only root may raise it",
			    strerror(errno));
		return false;
	}
	return true;
}

static void work(struct sb_worker *worker)
{
	const struct sb_block_job *job = worker->run->job;
	struct sb_block_loop loop = { .worker = worker, .job = job };
	struct sb_queue_config config = {
		.depth = job->depth,
		.file_count = job->file_count - job->claims,
		.sync_data_only = job->sync_data_only,
		.is_device = job->is_device.data,
		.files_change = sb_opens_files(job),
		.polled = job->polled,
		.writes = sb_weight(job, SB_WRITE),
		.write_through = job->write_through,
		.advice = (int)job->advice,
	};
	int error = set_up(&loop, &config);

	if (error) {
		sb_run_fail(worker->run, "can't set up %s at queue depth %u: %s; %s",
			    job->ops->name, config.depth, strerror(-error), remedy_for(-error));
	} else if (take_priority(worker->run) && sb_worker_start(worker)) {
		sb_block_loop_run(&loop);
		sb_worker_finish(worker, sb_offsets_remain(&loop.offsets));
		sb_run_count(worker->run, "submit_ns", loop.time_in_submit);
		sb_run_count(worker->run, "sampled_reads", loop.sampled_reads);
		sb_run_count(worker->run, "zero_reads", loop.zero_reads);
		sb_run_count(worker->run, "ios_in_grown_batches", loop.in_grown_batches);
		report_depths(&loop);
		if (loop.time_checking)
			sb_run_count(worker->run, "read_back_ns", loop.time_checking);
		report_regions(&loop);
	}
	tear_down(&loop, &config);
}

const struct sb_engine sb_block_engine = {
	.name = "block",
	.fields = fields,
	.job_size = sizeof(struct sb_block_job),
	.check = sb_block_check,
	.open = open_job,
	.work = work,
	.close = close_job,
};
