/* The queues whose I/O is complete when submit returns: plain system calls, and nothing at all. */
#include <errno.h>
#include <unistd.h>

#include "block/queue.h"

struct immediate {
	struct sb_queue_config config;
	unsigned count;
	struct sb_io *done[];
};

static size_t immediate_size(unsigned depth)
{
	return sizeof(struct immediate) + depth * sizeof(struct sb_io *);
}

static int immediate_open(void *queue, const struct sb_queue_config *config)
{
	((struct immediate *)queue)->config = *config;
	return 0;
}

static int immediate_reap(void *state, struct sb_io **done, uint64_t timeout)
{
	struct immediate *queue = state;
	unsigned count = queue->count;

	(void)timeout;
	for (unsigned i = 0; i < count; i++)
		done[i] = queue->done[i];
	queue->count = 0;
	return (int)count;
}

static ssize_t perform(const struct sb_queue_config *config, const struct sb_io *io)
{
	int file = config->files[io->file];

	switch (io->op) {
	case SB_READ:
		return pread(file, io->buffer, io->size, (off_t)io->offset);
	case SB_WRITE:
		return pwrite(file, io->buffer, io->size, (off_t)io->offset);
	case SB_SYNC:
		return config->sync_data_only ? fdatasync(file) : fsync(file);
	default:
		return -1;
	}
}

static unsigned sync_submit(void *state, struct sb_io **ios, unsigned count, int *error)
{
	struct immediate *queue = state;

	if ((*error = sb_check_ops(ios, count)))
		return 0;
	for (unsigned i = 0; i < count; i++) {
		ssize_t result = perform(&queue->config, ios[i]);

		ios[i]->result = result < 0 ? -errno : (int32_t)result;
		queue->done[queue->count++] = ios[i];
	}
	return count;
}

static unsigned null_submit(void *state, struct sb_io **ios, unsigned count, int *error)
{
	struct immediate *queue = state;
	struct sb_io **done = queue->done + queue->count;

	(void)error;
	for (unsigned i = 0; i < count; i++) {
		ios[i]->result = (int32_t)ios[i]->size;
		done[i] = ios[i];
	}
	queue->count += count;
	return count;
}

const struct sb_queue_ops sb_sync_queue = {
	.name = "sync",
	.size = immediate_size,
	.open = immediate_open,
	.submit = sync_submit,
	.reap = immediate_reap,
};

const struct sb_queue_ops sb_null_queue = {
	.name = "null",
	.size = immediate_size,
	.open = immediate_open,
	.submit = null_submit,
	.reap = immediate_reap,
};
