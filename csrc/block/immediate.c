/* The queues whose I/O is complete when submit returns: plain system calls, and nothing at all. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "block/queue.h"

struct immediate {
	struct sb_queue_config config;
	unsigned count;
	struct sb_io *done[];
};

static size_t immediate_size(const struct sb_queue_config *config)
{
	return sizeof(struct immediate) + config->depth * sizeof(struct sb_io *);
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

static int trim(const struct sb_queue_config *config, const struct sb_io *io)
{
	uint64_t range[] = { io->offset, io->size };
	int file = config->files[io->file];

	if (config->is_device[io->file])
		return ioctl(file, BLKDISCARD, range);
	return fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)io->offset,
			 io->size);
}

static ssize_t perform(const struct sb_queue_config *config, const struct sb_io *io)
{
	struct iovec vector = { io->buffer, io->size };
	int file = config->files[io->file];
	off_t offset = (off_t)io->offset;

	switch (io->op) {
	case SB_READ:
		return config->polled ? preadv2(file, &vector, 1, offset, RWF_HIPRI)
				      : pread(file, io->buffer, io->size, offset);
	case SB_WRITE:
		return config->polled ? pwritev2(file, &vector, 1, offset, RWF_HIPRI)
				      : pwrite(file, io->buffer, io->size, offset);
	case SB_TRIM:
		return trim(config, io) ? -1 : (ssize_t)io->size;
	case SB_SYNC:
		return config->sync_data_only ? fdatasync(file) : fsync(file);
	default:
		return -1;
	}
}

static unsigned sync_submit(void *state, struct sb_io **ios, unsigned count, int *error)
{
	struct immediate *queue = state;

	for (unsigned i = 0; i < count; i++) {
		ssize_t result;

		if (ios[i]->op != SB_TRIM && (*error = sb_check_ops(ios + i, 1)))
			return i;
		result = perform(&queue->config, ios[i]);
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
