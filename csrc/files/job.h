/*
 * Whole-file and metadata operations, as Python lays them out (storbench/files/engine.py).
 *
 * Files are numbered. Stats, reads and listings go to a set that never changes, which is a tree of
 * ours or a table of names. Creates, renames and deletes go to a second tree, in which each thread
 * has a run of numbers of its own. So no file needs any memory.
 */
#ifndef SB_FILES_JOB_H
#define SB_FILES_JOB_H

#include "core/run.h"

enum sb_file_op {
	SB_FILE_CREATE,
	SB_FILE_STAT,
	SB_FILE_READ,
	SB_FILE_LIST,
	SB_FILE_RENAME,
	SB_FILE_DELETE,
	SB_FILE_OPS /* an operation's service time is this many series after its own */
};

enum sb_file_descriptor {
	SB_FIXED_ROOT,
	SB_CHANGING_ROOT,
	SB_NAMES,	    /* end to end, each with its NUL: the files', then the directories' */
	SB_NAME_OFFSETS,    /* a uint64_t for each, and one for the end */
	SB_FILE_DESCRIPTORS /* any further ones are the directories of named files */
};

/* Where a file of the table is, and which file was judged there. */
struct sb_named_file {
	uint64_t directory; /* which descriptor */
	uint64_t inode, mtime;
};

/* One thread's part. Its changing files are those from `head` up to `tail`. */
struct sb_file_share {
	uint64_t head, tail;
	uint64_t most; /* of them at one time */
	uint64_t op_limit, byte_limit;
};

struct sb_files_job {
	struct sb_bytes descriptors; /* an int for each, or -1 */
	struct sb_bytes weights;     /* a uint64_t for each operation */
	struct sb_bytes sizes;	     /* uint64_t each; file i has sizes[i % count] */
	struct sb_bytes shares;	     /* struct sb_file_share for each thread */
	struct sb_bytes named; /* struct sb_named_file each; none if names start at the root */
	uint64_t fixed_files, fixed_directories;
	uint64_t per_directory;
	uint64_t fixed_salt, changing_salt; /* with its number, these give a file's data */
	uint64_t block_size;
	uint64_t shuffled, direct, fsync, drop_cache, verify;
	uint64_t reads_back;	 /* reads take the changing files, each once */
	uint64_t on_directories; /* the names are to be made or removed as directories */
	uint64_t own_mode;	 /* that new files get; if `checks_mode`, no others are deleted */
	uint64_t checks_mode;
	uint64_t grace;	     /* how long a large file may go on after the deadline */
	uint64_t flush_time; /* if not 0, sync the file system at the end, for up to so long */

	int *files; /* the run's own duplicates */
	unsigned opened;
};

extern const struct sb_engine sb_files_engine;

const char *sb_files_check(const struct sb_run *run);

/* With names, every operation goes to those. */
static inline bool sb_files_are_named(const struct sb_files_job *job)
{
	return ((const int *)job->descriptors.data)[SB_NAMES] >= 0;
}

static inline uint64_t sb_file_weight(const struct sb_files_job *job, enum sb_file_op op)
{
	return ((const uint64_t *)job->weights.data)[op];
}

#endif
