/* The seam between the worker loop and the kernel: submit a batch, reap what has completed. */
#ifndef SB_QUEUE_H
#define SB_QUEUE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum sb_op {
	SB_READ,
	SB_WRITE,
	SB_TRIM,
	SB_SYNC
};

/* The operations that a mix is drawn from. A sync follows writes. */
#define SB_DRAWN_OPS SB_SYNC

struct sb_io {
	void *buffer;
	uint64_t offset;
	uint32_t size;
	int32_t result; /* set by the queue: bytes moved, or a negative errno */
	uint32_t file;	/* index into the queue's files */
	uint8_t op;

	/* The worker's own. */
	bool in_flight;	 /* kept only when verifying */
	uint32_t region; /* among the thread's own */
	uint64_t submitted, due;
	uint64_t generation;
	void *own_buffer;
};

/* For a queue that knows reads, writes and syncs: 0, or -EINVAL if any of these is another. */
static inline int sb_check_ops(struct sb_io *const *ios, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		if (ios[i]->op != SB_READ && ios[i]->op != SB_WRITE && ios[i]->op != SB_SYNC)
			return -EINVAL;
	return 0;
}

struct sb_queue_config {
	unsigned depth;
	const int *files;
	unsigned file_count;
	bool sync_data_only;
	void *memory; /* every I/O's buffer lies within it */
	size_t memory_size;
	const uint8_t *is_device; /* for each file */
	bool files_change;	  /* each is valid only from its first I/O until forget() */
	bool polled, writes, write_through;
	int advice; /* as posix_fadvise takes it */
};

/* Failures are negative errno values. A queue never holds more than its depth. */
struct sb_queue_ops {
	const char *name;
	/* Of its state, which the caller provides, zeroed. */
	size_t (*size)(const struct sb_queue_config *config);
	int (*open)(void *queue, const struct sb_queue_config *config);
	/*
	 * Returns how many it took: all `count`, unless the queue itself failed, or met an
	 * operation that it does not know, and set `error`.
	 * An I/O that the kernel turns down is taken, and completes with its error.
	 */
	unsigned (*submit)(void *queue, struct sb_io **ios, unsigned count, int *error);
	/* Returns how many it put in `done`, after waiting up to `timeout` ns for the first. */
	int (*reap)(void *queue, struct sb_io **done, uint64_t timeout);
	/* Optional. The file is about to be closed, or dropped from the cache. */
	void (*forget)(void *queue, unsigned file);
	/* Optional. Called only after a successful open(). */
	void (*close)(void *queue);
};

extern const struct sb_queue_ops sb_uring_queue, sb_aio_queue, sb_sync_queue, sb_mmap_queue,
	sb_null_queue;

#endif
