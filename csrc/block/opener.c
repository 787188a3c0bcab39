#include "block/opener.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int sb_opener_init(struct sb_opener *opener, const struct sb_block_job *job)
{
	*opener = (struct sb_opener){
		.job = job,
		.descriptors = calloc(job->file_count + 1, sizeof(int)),
		.files = calloc(job->file_count + 1, sizeof(struct sb_opened)),
	};
	return opener->descriptors && opener->files ? 0 : -ENOMEM;
}

void sb_opener_free(struct sb_opener *opener)
{
	for (unsigned file = 0; opener->files && file < opener->job->file_count; file++)
		if (opener->files[file].is_open)
			sb_opener_close(opener, file);
	free(opener->descriptors);
	free(opener->files);
}

static int directory_of(const struct sb_block_job *job, unsigned file)
{
	return job->files[((const uint64_t *)job->directories.data)[file]];
}

static const char *name_of(const struct sb_block_job *job, unsigned file)
{
	const char *slash = strrchr(job->paths[file], '/');

	return slash ? slash + 1 : job->paths[file];
}

/* From the client's cache, so that the check costs no trip to a server. */
static int identify(int file, const char *path, struct sb_identity *identity)
{
	struct statx status;

	if (statx(file, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO | STATX_BTIME, &status))
		return -errno;
	identity->inode = status.stx_ino;
	identity->born = status.stx_mask & STATX_BTIME ? (uint64_t)status.stx_btime.tv_sec << 32 ^
								 status.stx_btime.tv_nsec
						       : 0;
	return 0;
}

static int check_same(int file, const char *path, struct sb_identity wanted)
{
	struct sb_identity found = { 0 };
	int error = identify(file, path, &found);
	bool has_births = found.born && wanted.born;

	if (error)
		return error;
	return found.inode == wanted.inode && (!has_births || found.born == wanted.born) ? 0
											 : -ESTALE;
}

void sb_opener_expect(struct sb_opener *opener, unsigned file)
{
	const struct sb_block_job *job = opener->job;
	uint64_t inode = ((const uint64_t *)job->inodes.data)[file];
	struct sb_identity *identity = &opener->files[file].identity;

	if (inode)
		identify(directory_of(job, file), name_of(job, file), identity);
	identity->inode = inode;
}

/* Says whether the file is to be created, having removed it if this pass needs a new one. */
static int make_way(struct sb_opener *opener, unsigned file, bool new_pass, bool *creates)
{
	const struct sb_block_job *job = opener->job;
	struct sb_opened *opened = &opener->files[file];
	int error;

	if (!opened->was_opened) {
		*creates = !opened->identity.inode;
		return 0;
	}
	*creates = new_pass && job->unlink_each_pass;
	if (!*creates)
		return 0;
	if ((error = check_same(directory_of(job, file), name_of(job, file), opened->identity)))
		return error;
	return unlinkat(directory_of(job, file), name_of(job, file), 0) ? -errno : 0;
}

int sb_opener_open(struct sb_opener *opener, unsigned file, bool new_pass)
{
	const struct sb_block_job *job = opener->job;
	struct sb_opened *opened = &opener->files[file];
	bool creates;
	int descriptor, error = make_way(opener, file, new_pass, &creates);

	if (error)
		return error;
	descriptor =
		openat(directory_of(job, file), name_of(job, file),
		       (int)job->open_flags | O_CLOEXEC | (creates ? O_CREAT | O_EXCL : 0), 0666);
	if (descriptor < 0)
		return -errno;
	error = creates ? identify(descriptor, "", &opened->identity)
			: check_same(descriptor, "", opened->identity);
	if (error) {
		close(descriptor);
		return error;
	}
	if (job->drop_cache && !creates)
		posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
	if (job->advice && !(job->open_flags & O_DIRECT))
		posix_fadvise(descriptor, 0, 0, (int)job->advice);
	opener->descriptors[file] = descriptor;
	opened->is_open = opened->was_opened = true;
	return 0;
}

int sb_opener_close(struct sb_opener *opener, unsigned file)
{
	opener->files[file].is_open = false;
	return close(opener->descriptors[file]) ? -errno : 0;
}

uint64_t sb_opener_inode(const struct sb_opener *opener, unsigned file)
{
	const struct sb_block_job *job = opener->job;
	struct sb_identity identity = opener->files[file].identity;

	return check_same(directory_of(job, file), name_of(job, file), identity) ? 0
										 : identity.inode;
}
