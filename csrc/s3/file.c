#include "s3/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "core/clock.h"

#define WORTH_ALLOCATING (UINT64_C(1) << 20)
#define DESCRIPTORS "/proc/self/fd"
/*
 * A larger write takes a large folio. In a virtual machine that returns free memory to its host,
 * each of those is a fault in the host, and a download takes twice as long.
 */
#define DISK_PIECE ((size_t)32 << 10)

static int adopt(struct sb_file *file, int descriptor)
{
	file->descriptor = descriptor;
	file->replaces = file->is_on_disk = false;
	file->cache = SB_CACHE_UNKNOWN;
	file->is_open = descriptor >= 0;
	return file->is_open ? 0 : -errno;
}

int sb_file_open_source(struct sb_file *file, const char *path, uint64_t size)
{
	/* Not blocking, in case a pipe has taken the file's place. */
	int error = adopt(file, open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
	struct stat status;

	if (error)
		return error;
	if (fstat(file->descriptor, &status))
		return -errno;
	file->size = size;
	file->modified = status.st_mtim;
	return S_ISREG(status.st_mode) && (uint64_t)status.st_size == size ? 0 : SB_FILE_CHANGED;
}

int sb_file_check_unchanged(const struct sb_file *file)
{
	struct stat status;

	if (fstat(file->descriptor, &status))
		return -errno;
	if ((uint64_t)status.st_size != file->size ||
	    status.st_mtim.tv_sec != file->modified.tv_sec ||
	    status.st_mtim.tv_nsec != file->modified.tv_nsec)
		return SB_FILE_CHANGED;
	return 0;
}

int sb_file_read(const struct sb_file *file, uint64_t offset, char *out, size_t size)
{
	for (ssize_t moved; size; offset += moved, out += moved, size -= moved) {
		moved = pread(file->descriptor, out, size, (off_t)offset);
		if (moved <= 0)
			return moved ? -errno : SB_FILE_CHANGED;
	}
	return 0;
}

static ssize_t read_with(const struct sb_file *file, uint64_t offset, void *out, size_t size,
			 int flags)
{
	return preadv2(file->descriptor, &(struct iovec){ out, size }, 1, (off_t)offset, flags);
}

static bool is_in_memory(const struct sb_file *file)
{
	struct statfs system;

	return fstatfs(file->descriptor, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

/* Network file systems and FUSE, where each write may be a round trip, have no device. */
static bool is_on_disk(const struct sb_file *file)
{
	struct stat status;

	return fstat(file->descriptor, &status) == 0 && major(status.st_dev);
}

void sb_file_probe_cache(struct sb_file *file)
{
	char byte;

	if (read_with(file, 0, &byte, 1, RWF_NOWAIT) >= 0 || errno == EAGAIN)
		file->cache = SB_CACHE_NOWAIT;
	else if (is_in_memory(file))
		file->cache = SB_CACHE_MEMORY;
	else
		file->cache = SB_CACHE_UNKNOWN;
}

size_t sb_file_read_cached(const struct sb_file *file, uint64_t offset, char *out, size_t size)
{
	ssize_t moved;

	if (file->cache == SB_CACHE_UNKNOWN)
		return 0;
	moved = read_with(file, offset, out, size, file->cache == SB_CACHE_NOWAIT ? RWF_NOWAIT : 0);
	return moved > 0 ? (size_t)moved : 0;
}

static int write_in_pieces(const struct sb_file *file, uint64_t offset, const char *data,
			   size_t size, size_t piece)
{
	for (ssize_t moved; size; offset += moved, data += moved, size -= moved) {
		moved = pwrite(file->descriptor, data, sb_min(size, piece), (off_t)offset);
		if (moved <= 0)
			return moved ? -errno : -EIO;
	}
	return 0;
}

int sb_file_write(struct sb_file *file, uint64_t offset, const char *data, size_t size)
{
	int error;

	if (file->is_on_disk) {
		pthread_mutex_lock(&file->write_lock);
		error = write_in_pieces(file, offset, data, size, DISK_PIECE);
		pthread_mutex_unlock(&file->write_lock);
	} else {
		error = write_in_pieces(file, offset, data, size, size);
	}
	/* Otherwise the last sync has the whole file to write, and could outlast `timeout`. */
	if (!error && file->replaces)
		(void)sync_file_range(file->descriptor, (off_t)offset, (off_t)size,
				      SYNC_FILE_RANGE_WRITE);
	return error;
}

/* Sets `temporary` to a new hidden name beside `path`, which is absolute, or only to its
 * directory. */
static int name_temporary(struct sb_file *file, const char *path, bool only_directory)
{
	uint64_t unique;

	sb_text_clear(&file->temporary);
	sb_text_add_bytes(&file->temporary, path, strrchr(path, '/') + 1 - path);
	if (!only_directory) {
		if (getentropy(&unique, sizeof(unique)))
			return -errno;
		sb_text_add(&file->temporary, ".storbench-");
		sb_text_add_number(&file->temporary, unique, 1);
		sb_text_add(&file->temporary, ".part");
	}
	return file->temporary.failed ? -ENOMEM : 0;
}

/* A file without a name vanishes even after a kill. Not every file system has them. */
static int open_nameless(struct sb_file *file, const char *path)
{
	int error = access(DESCRIPTORS, X_OK) ? -errno : name_temporary(file, path, true);

	if (error)
		return error;
	return adopt(file, open(file->temporary.data, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
}

static int open_hidden(struct sb_file *file, const char *path)
{
	int error = name_temporary(file, path, false);

	if (error)
		return error;
	error = adopt(file,
		      open(file->temporary.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
	file->has_temporary = !error;
	return error;
}

/* A private file stays private. A file system without modes may refuse. */
static bool inherit_mode(const struct sb_file *file, const char *path)
{
	struct stat old;

	if (lstat(path, &old))
		return false;
	if (S_ISREG(old.st_mode))
		(void)fchmod(file->descriptor, old.st_mode & 0777);
	return true;
}

int sb_file_open_temporary(struct sb_file *file, const char *path, uint64_t size)
{
	int error = open_nameless(file, path) ? open_hidden(file, path) : 0;

	/* Nobody can open a nameless file, so a small one is spared this look-up. */
	if (!error && (file->has_temporary || size >= WORTH_ALLOCATING))
		file->replaces = inherit_mode(file, path);
	if (error || size < WORTH_ALLOCATING)
		return error;
	file->cache = is_in_memory(file) ? SB_CACHE_MEMORY : SB_CACHE_UNKNOWN;
	file->is_on_disk = is_on_disk(file);
	file->write_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	/* Cheaper than reserving block by block. If it can't be done, the writes will say why. */
	if (file->cache != SB_CACHE_MEMORY)
		(void)fallocate(file->descriptor, 0, 0, (off_t)size);
	return 0;
}

static int link_as(const struct sb_file *file, const char *path)
{
	char source[sizeof(DESCRIPTORS) + 16];

	snprintf(source, sizeof(source), DESCRIPTORS "/%d", file->descriptor);
	return linkat(AT_FDCWD, source, AT_FDCWD, path, AT_SYMLINK_FOLLOW) ? -errno : 0;
}

int sb_file_publish(struct sb_file *file, const char *path)
{
	int error;

	if (!file->has_temporary && (error = link_as(file, path)) != -EEXIST)
		return error;
	/* EINVAL: the file system has no sync. */
	if (inherit_mode(file, path) && fsync(file->descriptor) && errno != EINVAL)
		return -errno;
	if (!file->has_temporary) {
		if ((error = name_temporary(file, path, false)) ||
		    (error = link_as(file, file->temporary.data)))
			return error;
		file->has_temporary = true;
	}
	/* A network file system reports a failed write only now. */
	file->is_open = false;
	if (close(file->descriptor) || rename(file->temporary.data, path))
		return -errno;
	file->has_temporary = false;
	return 0;
}

void sb_file_close(struct sb_file *file)
{
	if (file->is_open)
		close(file->descriptor);
	if (file->has_temporary)
		unlink(file->temporary.data);
	file->is_open = file->has_temporary = false;
}
