/*
 * One thread of the files engine.
 *
 *	files.c		sets up, and runs the loop
 *	picker.c	which operation comes next, and on which file
 *	calls.c		the system calls of an operation
 */
#ifndef SB_FILES_WORKER_H
#define SB_FILES_WORKER_H

#include <limits.h>

#include "core/payload.h"
#include "core/shuffle.h"
#include "core/worker.h"
#include "files/job.h"

#define SB_UNKNOWN_SIZE UINT64_MAX
#define SB_NUMBER_SIZE 24
#define SB_GIVEN_UP (-1) /* in place of an errno: the run ended within the operation */

struct sb_file_task {
	enum sb_file_op op;
	uint64_t number, size, salt;
	int directory;			    /* that the names start from */
	const struct sb_named_file *judged; /* or NULL */
	char name[PATH_MAX], new_name[SB_NUMBER_SIZE];

	uint64_t moved, entries;
	uint64_t own_time; /* spent on making, checking or dropping data, which is no latency */
	const char *wrong; /* what is wrong with the file, where no errno says it; or NULL */
};

/* A directory of the changing tree that is kept open, so that no link can lead a change astray. */
struct sb_leaf {
	int parent, file; /* or -1 */
	uint64_t number;
};

struct sb_file_worker {
	struct sb_worker *worker;
	const struct sb_files_job *job;
	struct sb_file_share share;
	struct sb_random random;
	struct sb_shuffle file_order, directory_order;
	uint64_t total_weight, turns[SB_FILE_OPS];
	/* A rename adds a suffix or takes it off. The files before this one have had their turn. */
	uint64_t renamed;
	bool has_suffix; /* the others */
	struct sb_leaf leaves[SB_FILE_OPS];
	struct sb_payload payload;
	char *buffer, *expected;
	int open_flags;
	unsigned rename_flags;
	uint64_t entries;	/* that the measured listings gave */
	uint64_t overdue_since; /* when it first found itself within a file after the deadline */
};

void sb_files_picker_init(struct sb_file_worker *self);
void sb_files_picker_free(struct sb_file_worker *self);
/* False if the files have run out. */
bool sb_files_pick(struct sb_file_worker *self, struct sb_file_task *task);

/* These return 0 or an errno. The first finds the task's directory and name. */
int sb_files_locate(struct sb_file_worker *self, struct sb_file_task *task);
int sb_files_perform(struct sb_file_worker *self, struct sb_file_task *task);

#endif
