/* Decides what a worker does next: which verb, on which bytes of which object. */
#ifndef SB_S3_PICKER_H
#define SB_S3_PICKER_H

#include <sys/queue.h>

#include "core/shuffle.h"
#include "core/worker.h"
#include "s3/content.h"
#include "s3/job.h"

struct sb_task {
	enum sb_verb verb;
	struct sb_content content;
	const char *prefix;		 /* of a numbered object, or of a listing */
	const char *key, *detail, *path; /* of a named one, else NULL */
	uint64_t directory;		 /* below the prefix, counted from 1; or 0 */
	uint64_t count;			 /* of the objects: more than one only for a batch delete */
	uint64_t size;			 /* of the object */
	uint64_t offset, length;	 /* the bytes to move */
	struct sb_key_state *state;	 /* if the object is tracked */
};

enum sb_pick {
	SB_PICKED,
	SB_PICK_LATER, /* every object that would do is in use */
	SB_PICK_NEVER
};

struct sb_picker {
	struct sb_run *run;
	struct sb_s3_job *job;
	struct sb_random random;
	struct sb_shuffle shuffle;
	uint64_t total_weight;
	enum sb_verb drawn; /* and not yet picked, or SB_VERBS */

	/* Tracked objects: this thread's are thread, thread + threads and so on. */
	uint64_t thread, threads, owned, in_use, quota, cursors[SB_VERBS];
	struct sb_key_state *states;

	/* With an overwrite interval: the keys that this thread has put, from the oldest. */
	STAILQ_HEAD(, sb_written_key) written;
};

/* False if memory ran out. */
bool sb_picker_init(struct sb_picker *picker, const struct sb_worker *worker);
void sb_picker_free(struct sb_picker *picker);

enum sb_pick sb_pick(struct sb_picker *picker, struct sb_task *task, uint64_t now);
void sb_picker_settle(struct sb_picker *picker, const struct sb_task *task, bool succeeded,
		      uint64_t now);

/* Appends a line "holds INDEX VERSION" for each tracked object that is known to exist. */
void sb_picker_report(const struct sb_picker *picker, struct sb_text *out);

/* Makes the task one on this object, in this pass over them all. */
void sb_task_aim(const struct sb_s3_job *job, struct sb_task *task, uint64_t index, uint64_t pass);
void sb_task_add_prefix(const struct sb_task *task, struct sb_text *out);
void sb_task_add_key(const struct sb_task *task, struct sb_text *out);

#endif
