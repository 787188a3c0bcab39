/* Linux native AIO, through libaio. */
#include <errno.h>
#include <libaio.h>
#include <string.h>

#include "block/queue.h"
#include "core/clock.h"

struct aio {
	io_context_t context;
	struct sb_queue_config config;
	unsigned in_kernel, refused_count;
	struct iocb *blocks, **pointers; /* the kernel copies these during the call */
	struct sb_io **refused;
	struct io_event events[];
};

static size_t aio_size(const struct sb_queue_config *config)
{
	return sizeof(struct aio) +
	       config->depth * (sizeof(struct io_event) + sizeof(struct iocb) + 2 * sizeof(void *));
}

static int aio_open(void *state, const struct sb_queue_config *config)
{
	struct aio *queue = state;

	queue->config = *config;
	queue->blocks = (struct iocb *)(queue->events + config->depth);
	queue->pointers = (struct iocb **)(queue->blocks + config->depth);
	queue->refused = (struct sb_io **)(queue->pointers + config->depth);
	for (unsigned i = 0; i < config->depth; i++)
		queue->pointers[i] = &queue->blocks[i];
	return io_setup((int)config->depth, &queue->context);
}

static void describe(const struct aio *queue, struct iocb *block, struct sb_io *io)
{
	int file = queue->config.files[io->file];

	if (io->op == SB_READ)
		io_prep_pread(block, file, io->buffer, io->size, (long long)io->offset);
	else if (io->op == SB_WRITE)
		io_prep_pwrite(block, file, io->buffer, io->size, (long long)io->offset);
	else if (io->op == SB_SYNC && queue->config.sync_data_only)
		io_prep_fdsync(block, file);
	else if (io->op == SB_SYNC)
		io_prep_fsync(block, file);
	block->data = io;
}

static unsigned aio_submit(void *state, struct sb_io **ios, unsigned count, int *error)
{
	struct aio *queue = state;

	if ((*error = sb_check_ops(ios, count)))
		return 0;
	for (unsigned i = 0; i < count; i++)
		describe(queue, &queue->blocks[i], ios[i]);
	for (unsigned sent = 0; sent < count;) {
		int taken = io_submit(queue->context, count - sent, queue->pointers + sent);

		if (taken > 0) {
			sent += taken;
			queue->in_kernel += taken;
		} else if (taken != -EINTR) {
			ios[sent]->result = taken;
			queue->refused[queue->refused_count++] = ios[sent++];
		}
	}
	return count;
}

static int aio_reap(void *state, struct sb_io **done, uint64_t timeout)
{
	struct timespec time = sb_timespec(timeout);
	struct aio *queue = state;
	int count = (int)queue->refused_count;

	if (count) {
		memcpy(done, queue->refused, count * sizeof(struct sb_io *));
		queue->refused_count = 0;
		return count;
	}
	count = io_getevents(queue->context, 1, queue->in_kernel, queue->events,
			     timeout == SB_NEVER ? NULL : &time);
	if (count < 0)
		return count == -EINTR ? 0 : count;
	for (int i = 0; i < count; i++) {
		done[i] = queue->events[i].data;
		done[i]->result = (int32_t)queue->events[i].res;
	}
	queue->in_kernel -= count;
	return count;
}

static void aio_close(void *state)
{
	io_destroy(((struct aio *)state)->context);
}

const struct sb_queue_ops sb_aio_queue = {
	.name = "libaio",
	.size = aio_size,
	.open = aio_open,
	.submit = aio_submit,
	.reap = aio_reap,
	.close = aio_close,
};
