#include "block/floor.h"

#define SETTLING (2 * SB_SECOND)

void sb_floor_count(struct sb_floor *floor, struct sb_worker *worker, enum sb_op op)
{
	const struct sb_block_job *job = worker->run->job;
	double floors[] = { job->read_floor, job->write_floor };
	uint64_t now = worker->recorder.now;

	if (worker->recorder.phase != SB_MEASURED ||
	    now < worker->run->begins[SB_MEASURED] + SETTLING)
		return;
	if (!floor->since) {
		floor->since = now;
		return;
	}
	floor->ops[op != SB_READ] += op != SB_SYNC;
	if (now - floor->since < job->floor_window || !sb_worker_may_issue(worker, now))
		return;
	for (int way = 0; way < 2; way++) {
		double rate = (double)floor->ops[way] * SB_SECOND / (double)(now - floor->since);

		if (rate < floors[way])
			sb_run_fail(
				worker->run,
				"a thread's %s fell to %.1f IOPS, below its minimum of %.1f IOPS",
				way ? "writes" : "reads", rate, floors[way]);
	}
	*floor = (struct sb_floor){ .since = now };
}
