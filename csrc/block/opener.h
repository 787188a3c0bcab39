/* One thread's descriptors, when the run opens, creates and closes the files itself. */
#ifndef SB_OPENER_H
#define SB_OPENER_H

#include "block/job.h"

/* Tells a file from a later one of the same name, even if that has the same inode number. */
struct sb_identity {
	uint64_t inode, born;
};

struct sb_opened {
	struct sb_identity identity;
	bool is_open, was_opened;
};

struct sb_opener {
	const struct sb_block_job *job;
	int *descriptors; /* for each of the job's files, as are the others */
	struct sb_opened *files;
};

/* Failures are negative errno values. */
int sb_opener_init(struct sb_opener *opener, const struct sb_block_job *job);
void sb_opener_free(struct sb_opener *opener);

/* For each of the thread's files, before the run. */
void sb_opener_expect(struct sb_opener *opener, unsigned file);

/*
 * Opens only the file that was judged before the run, or that this thread created; any other of
 * that name gives -ESTALE. `new_pass` is false for a file that is opened only to sync it.
 */
int sb_opener_open(struct sb_opener *opener, unsigned file, bool new_pass);
int sb_opener_close(struct sb_opener *opener, unsigned file);

/* The file's inode, if it exists and its name is still its own; or else 0. */
uint64_t sb_opener_inode(const struct sb_opener *opener, unsigned file);

#endif
