#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "files/worker.h"

#define DIRECT_UNIT 4096

/* The first error counts, and close() can give one of its own, as on NFS. */
static int close_after(int file, int error)
{
	return close(file) && !error ? errno : error;
}

/*
 * Between the calls of one operation. Tells the monitor that it is getting on, and says whether it
 * may go on: a file can be so large that finishing it would take far longer than the run.
 */
static bool may_go_on(struct sb_file_worker *self, uint64_t now)
{
	sb_worker_waits(self->worker, now);
	if (sb_worker_may_issue(self->worker, now))
		return true;
	if (!self->overdue_since)
		self->overdue_since = now;
	return now - self->overdue_since < self->job->grace &&
	       !sb_run_is_aborted(self->worker->run);
}

static void make_data(struct sb_file_worker *self, struct sb_file_task *task, char *out,
		      size_t size)
{
	if (!task->moved)
		sb_payload_seed(&self->payload, task->salt + sb_mix(task->number));
	sb_payload_fill(&self->payload, out, size);
}

static int write_all(int file, const char *data, size_t size)
{
	while (size) {
		ssize_t written = write(file, data, size);

		if (written <= 0)
			return written ? errno : ENOSPC;
		data += written;
		size -= written;
	}
	return 0;
}

/* Direct I/O can't end within a block, so the last few bytes go through the cache. */
static int write_block(const struct sb_file_worker *self, int file, size_t size)
{
	size_t tail = self->job->direct ? size % DIRECT_UNIT : 0;
	int error = write_all(file, self->buffer, size - tail);

	if (error || !tail)
		return error;
	return fcntl(file, F_SETFL, 0) ? errno : write_all(file, self->buffer + size - tail, tail);
}

static int create_file(struct sb_file_worker *self, struct sb_file_task *task)
{
	const struct sb_files_job *job = self->job;
	/* A name that is given may exist already. It is then only opened. */
	bool is_named = sb_files_are_named(job);
	int flags = O_CREAT | O_NOFOLLOW | O_CLOEXEC | (job->direct ? O_DIRECT : 0) |
		    (is_named ? O_RDONLY | O_NONBLOCK : O_WRONLY | O_EXCL);
	int file = openat(task->directory, task->name, flags, (mode_t)job->own_mode), error = 0;

	if (file < 0)
		return errno;
	while (!error && !is_named && task->moved < task->size) {
		size_t size = sb_min(task->size - task->moved, job->block_size);
		uint64_t began = sb_now();

		make_data(self, task, self->buffer, size);
		task->own_time += sb_now() - began;
		error = may_go_on(self, began) ? write_block(self, file, size) : SB_GIVEN_UP;
		task->moved += size;
	}
	if (!error && job->fsync && fsync(file))
		error = errno;
	return close_after(file, error);
}

/* Only a file's owner may leave its access time alone. */
static int open_to_read(struct sb_file_worker *self, const struct sb_file_task *task, int flags)
{
	int file = openat(task->directory, task->name, flags | self->open_flags);

	if (file >= 0 || errno != EPERM || !(self->open_flags & O_NOATIME))
		return file;
	self->open_flags &= ~O_NOATIME;
	return openat(task->directory, task->name, flags | self->open_flags);
}

/* Until the buffer is full, or the file is known to end. Returns -1 with errno on an error. */
static ssize_t read_block(const struct sb_file_worker *self, const struct sb_file_task *task,
			  int file)
{
	size_t size = 0, room = self->job->block_size;

	for (;;) {
		ssize_t got = read(file, self->buffer + size, room - size);

		if (got < 0)
			return -1;
		size += got;
		if (!got || size == room || task->moved + size >= task->size ||
		    (self->job->direct && size % DIRECT_UNIT))
			return (ssize_t)size;
	}
}

static void check_block(struct sb_file_worker *self, struct sb_file_task *task, size_t size)
{
	uint64_t began = sb_now();

	make_data(self, task, self->expected, size);
	if (memcmp(self->buffer, self->expected, size) != 0)
		task->wrong = "it does not hold what was written";
	task->own_time += sb_now() - began;
}

static int read_file(struct sb_file_worker *self, struct sb_file_task *task)
{
	const struct sb_files_job *job = self->job;
	int file = open_to_read(self, task, job->direct ? O_DIRECT : 0);
	ssize_t size;

	if (file < 0)
		return errno;
	if (job->drop_cache) {
		uint64_t began = sb_now();

		posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
		task->own_time += sb_now() - began;
	}
	while ((size = read_block(self, task, file)) > 0) {
		if (job->verify)
			check_block(self, task, size);
		task->moved += size;
		if ((uint64_t)size < job->block_size)
			break;
		if (!may_go_on(self, sb_now()))
			return close_after(file, SB_GIVEN_UP);
	}
	if (size >= 0 && task->size != SB_UNKNOWN_SIZE && task->moved != task->size)
		task->wrong = "its size is not what was written";
	return close_after(file, size < 0 ? errno : 0);
}

/* On NFS, SMB and FUSE this asks the server, and not the client's cache of attributes. */
static int stat_file(const struct sb_file_worker *self, struct sb_file_task *task)
{
	int flags = AT_SYMLINK_NOFOLLOW | (self->job->drop_cache ? AT_STATX_FORCE_SYNC : 0);
	struct statx status;

	if (statx(task->directory, task->name, flags, STATX_BASIC_STATS, &status))
		return errno;
	if (task->size != SB_UNKNOWN_SIZE && status.stx_size != task->size)
		task->wrong = "its size is not what was written";
	return 0;
}

static int list_directory(struct sb_file_worker *self, struct sb_file_task *task)
{
	int file = open_to_read(self, task, O_DIRECTORY);
	ssize_t size;

	if (file < 0)
		return errno;
	/* glibc has no getdents64() before 2.30. */
	while ((size = syscall(SYS_getdents64, file, self->buffer, self->job->block_size)) > 0) {
		for (ssize_t at = 0; at < size;) {
			const struct dirent64 *entry = (const void *)(self->buffer + at);

			task->entries +=
				strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
			at += entry->d_reclen;
		}
		if (!may_go_on(self, sb_now()))
			return close_after(file, SB_GIVEN_UP);
	}
	return close_after(file, size < 0 ? errno : 0);
}

static int errno_if(int failed)
{
	return failed ? errno : 0;
}

static bool is_ours(const struct sb_files_job *job, const struct sb_file_task *task,
		    const struct statx *status)
{
	uint64_t mtime = (uint64_t)status->stx_mtime.tv_sec * SB_SECOND + status->stx_mtime.tv_nsec;

	if (task->judged)
		return status->stx_ino == task->judged->inode && mtime == task->judged->mtime;
	return status->stx_mode == (S_IFREG | job->own_mode);
}

/* The check asks no server for attributes, and its look-up is one that the unlink then saves. */
static int delete_file(const struct sb_files_job *job, struct sb_file_task *task)
{
	int flags = AT_STATX_DONT_SYNC | (task->judged ? 0 : AT_SYMLINK_NOFOLLOW);
	unsigned wanted = STATX_TYPE | STATX_MODE | STATX_INO | STATX_MTIME;
	struct statx status;

	if (task->judged || job->checks_mode) {
		if (statx(task->directory, task->name, flags, wanted, &status))
			return errno;
		if (!is_ours(job, task, &status)) {
			task->wrong = "another file has taken its name, and was left alone";
			return ESTALE;
		}
	}
	return errno_if(unlinkat(task->directory, task->name, 0));
}

/* NFS, for one, takes no flags. */
static int rename_file(struct sb_file_worker *self, const struct sb_file_task *task)
{
	int error = errno_if(renameat2(task->directory, task->name, task->directory, task->new_name,
				       self->rename_flags));

	if (error != EINVAL || !self->rename_flags)
		return error;
	self->rename_flags = 0;
	return errno_if(renameat(task->directory, task->name, task->directory, task->new_name));
}

int sb_files_perform(struct sb_file_worker *self, struct sb_file_task *task)
{
	bool on_directories = self->job->on_directories;

	switch (task->op) {
	case SB_FILE_CREATE:
		if (on_directories)
			return errno_if(mkdirat(task->directory, task->name, 0777));
		return create_file(self, task);
	case SB_FILE_STAT:
		return stat_file(self, task);
	case SB_FILE_READ:
		return read_file(self, task);
	case SB_FILE_LIST:
		return list_directory(self, task);
	case SB_FILE_RENAME:
		return rename_file(self, task);
	case SB_FILE_DELETE:
		if (on_directories)
			return errno_if(unlinkat(task->directory, task->name, AT_REMOVEDIR));
		return delete_file(self->job, task);
	default:
		return EINVAL;
	}
}
