/*
 * The local side of a transfer. A download has no name, or a hidden one, until it is whole, so a
 * failure leaves nothing behind and harms nothing. Calls return 0 or a negative errno, and may
 * block, unless they say otherwise.
 */
#ifndef SB_S3_FILE_H
#define SB_S3_FILE_H

#include <errno.h>
#include <pthread.h>
#include <time.h>

#include "s3/text.h"

/* The source is no longer the file that was planned. */
#define SB_FILE_CHANGED (-ESTALE)

/* How a file can be read, or in memory written too, without waiting for storage. */
enum sb_file_cache {
	SB_CACHE_UNKNOWN, /* it can't: FUSE and network file systems, among others */
	SB_CACHE_NOWAIT,  /* the kernel refuses a read that would wait */
	SB_CACHE_MEMORY	  /* the file is in memory */
};

struct sb_file {
	int descriptor;
	bool is_open, has_temporary;
	bool replaces; /* a file was at the destination when this one was opened */
	bool is_on_disk;
	/* A disk's file system takes one writer at a time, and the others would spin. */
	pthread_mutex_t write_lock;
	enum sb_file_cache cache;
	uint64_t size;
	struct timespec modified;
	struct sb_text temporary;
};

int sb_file_open_source(struct sb_file *file, const char *path, uint64_t size);
int sb_file_read(const struct sb_file *file, uint64_t offset, char *out, size_t size);
int sb_file_check_unchanged(const struct sb_file *file);
/* Sets `cache`. Unless that is unknown, sb_file_check_unchanged() does not block either. */
void sb_file_probe_cache(struct sb_file *file);
/* Never blocks. Returns how many bytes it could read. */
size_t sb_file_read_cached(const struct sb_file *file, uint64_t offset, char *out, size_t size);

int sb_file_open_temporary(struct sb_file *file, const char *path, uint64_t size);
int sb_file_write(struct sb_file *file, uint64_t offset, const char *data, size_t size);
/* A file that replaces another is synced first, so that a power cut leaves one of the two. */
int sb_file_publish(struct sb_file *file, const char *path);

/* Discards a temporary file that was not published. Safe on a file that is not open. */
void sb_file_close(struct sb_file *file);

#endif
