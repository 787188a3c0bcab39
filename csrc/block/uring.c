/* io_uring, with buffers and files registered where the kernel's limits allow. */
#include <errno.h>
#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "block/queue.h"
#include "core/clock.h"

/* Kernel ABI that is newer than the headers of liburing 2.1. */
#ifndef IORING_SETUP_COOP_TASKRUN
#define IORING_SETUP_COOP_TASKRUN (1U << 8)
#endif
#ifndef IORING_SETUP_TASKRUN_FLAG
#define IORING_SETUP_TASKRUN_FLAG (1U << 9)
#define IORING_SQ_TASKRUN (1U << 2)
#endif
#ifndef IORING_SETUP_SINGLE_ISSUER
#define IORING_SETUP_SINGLE_ISSUER (1U << 12)
#endif
#ifndef IORING_SETUP_DEFER_TASKRUN
#define IORING_SETUP_DEFER_TASKRUN (1U << 13)
#endif

struct uring {
	struct io_uring ring;
	struct sb_queue_config config;
	bool fixed_buffers, fixed_files;
};

static size_t uring_size(const struct sb_queue_config *config)
{
	(void)config;
	return sizeof(struct uring);
}

/* Completions are cheapest when the kernel posts them only as we ask; older ones can't. */
static int create_ring(struct io_uring *ring, const struct sb_queue_config *config,
		       struct io_uring_params *params)
{
	static const unsigned best_first[] = {
		IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG,
		IORING_SETUP_COOP_TASKRUN,
		0,
	};
	int error = -EINVAL;

	for (size_t i = 0; error == -EINVAL && i < sizeof(best_first) / sizeof(*best_first); i++) {
		*params = (struct io_uring_params){ .flags = best_first[i] };
		params->flags |= config->polled ? IORING_SETUP_IOPOLL : 0;
		error = io_uring_queue_init_params(config->depth, ring, params);
	}
	return error;
}

static int uring_open(void *state, const struct sb_queue_config *config)
{
	struct iovec memory = { config->memory, config->memory_size };
	struct uring *queue = state;
	struct io_uring_params params;
	int error = create_ring(&queue->ring, config, &params);

	if (error)
		return error;
	/* This came with Linux 5.6, as did the plain reads and writes that are used below. */
	if (!(params.features & IORING_FEAT_RW_CUR_POS)) {
		io_uring_queue_exit(&queue->ring);
		return -ENOSYS;
	}
	queue->config = *config;
	/* Registering only saves CPU, so limits on locked pages and files need not stop a run. */
	queue->fixed_buffers = io_uring_register_buffers(&queue->ring, &memory, 1) == 0;
	queue->fixed_files =
		!config->files_change &&
		io_uring_register_files(&queue->ring, config->files, config->file_count) == 0;
	return 0;
}

static void describe(const struct uring *queue, struct io_uring_sqe *entry, struct sb_io *io)
{
	static const int opcodes[2][2] = {
		{ [SB_READ] = IORING_OP_READ, [SB_WRITE] = IORING_OP_WRITE },
		{ [SB_READ] = IORING_OP_READ_FIXED, [SB_WRITE] = IORING_OP_WRITE_FIXED },
	};
	int file = queue->fixed_files ? (int)io->file : queue->config.files[io->file];

	if (io->op == SB_SYNC)
		io_uring_prep_fsync(entry, file,
				    queue->config.sync_data_only ? IORING_FSYNC_DATASYNC : 0);
	else
		io_uring_prep_rw(opcodes[queue->fixed_buffers][io->op], entry, file, io->buffer,
				 io->size, io->offset);
	entry->flags = queue->fixed_files ? IOSQE_FIXED_FILE : 0;
	io_uring_sqe_set_data(entry, io);
}

static unsigned uring_submit(void *state, struct sb_io **ios, unsigned count, int *error)
{
	struct uring *queue = state;
	unsigned sent = 0;

	if ((*error = sb_check_ops(ios, count)))
		return 0;
	for (unsigned i = 0; i < count; i++)
		describe(queue, io_uring_get_sqe(&queue->ring), ios[i]);
	while (sent < count && !*error) {
		int taken = io_uring_submit(&queue->ring);

		if (taken >= 0)
			sent += sb_min(taken, count - sent);
		else if (taken != -EINTR && taken != -EAGAIN)
			*error = taken;
	}
	return sent;
}

/*
 * A wait that finds a completion, as of a cached read, does not enter the kernel. Those that the
 * kernel holds back would stay there for as long as such reads kept coming.
 */
static void post_deferred(struct io_uring *ring)
{
	if (io_uring_cq_ready(ring) && IO_URING_READ_ONCE(*ring->sq.kflags) & IORING_SQ_TASKRUN)
		syscall(__NR_io_uring_enter, ring->ring_fd, 0, 0, IORING_ENTER_GETEVENTS, NULL, 0);
}

static int uring_reap(void *state, struct sb_io **done, uint64_t timeout)
{
	struct __kernel_timespec time = { (int64_t)(timeout / SB_SECOND),
					  (long long)(timeout % SB_SECOND) };
	struct io_uring *ring = &((struct uring *)state)->ring;
	struct io_uring_cqe *entry;
	unsigned head, seen = 0;
	int count = 0;
	int error;

	post_deferred(ring);
	error = timeout == SB_NEVER ? io_uring_wait_cqe(ring, &entry)
				    : io_uring_wait_cqe_timeout(ring, &entry, &time);
	if (error && error != -ETIME && error != -EINTR && error != -EAGAIN)
		return error;
	io_uring_for_each_cqe(ring, head, entry)
	{
		seen++;
		/* Before Linux 5.11, liburing times a wait with an entry of its own. */
		if (entry->user_data == LIBURING_UDATA_TIMEOUT)
			continue;
		done[count] = io_uring_cqe_get_data(entry);
		done[count++]->result = entry->res;
	}
	io_uring_cq_advance(ring, seen);
	return count;
}

static void uring_close(void *state)
{
	struct uring *queue = state;

	/* A closed ring lets go of these only later, which would keep a device busy. */
	if (queue->fixed_files)
		io_uring_unregister_files(&queue->ring);
	if (queue->fixed_buffers)
		io_uring_unregister_buffers(&queue->ring);
	io_uring_queue_exit(&queue->ring);
}

const struct sb_queue_ops sb_uring_queue = {
	.name = "io_uring",
	.size = uring_size,
	.open = uring_open,
	.submit = uring_submit,
	.reap = uring_reap,
	.close = uring_close,
};
