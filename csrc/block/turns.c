#include "block/turns.h"

#include "core/clock.h"

static void swap(unsigned *order, unsigned one, unsigned other)
{
	unsigned kept = order[one];

	order[one] = order[other];
	order[other] = kept;
}

static void begin_round(struct sb_offsets *offsets)
{
	unsigned at = offsets->region_count;

	for (unsigned i = offsets->region_count; i--;)
		if (!sb_is_spent(offsets->job, &offsets->regions[i]))
			offsets->order[--at] = i;
	offsets->passed = offsets->current = at;
	for (; offsets->job->file_order == SB_FILES_AT_RANDOM && at < offsets->region_count; at++)
		swap(offsets->order, at,
		     at + sb_random_below(&offsets->random, offsets->region_count - at));
}

struct sb_region *sb_turns_current(struct sb_offsets *offsets)
{
	struct sb_region *region;

	if (offsets->passed == offsets->region_count)
		begin_round(offsets);
	region = &offsets->regions[offsets->order[offsets->current]];
	if (region->is_open ? region->is_closing : offsets->open_count >= offsets->job->open_files)
		return NULL;
	return region;
}

void sb_turns_hold(struct sb_offsets *offsets, struct sb_region *region)
{
	offsets->open_count += !region->is_open;
	region->is_open = true;
	region->users++;
}

bool sb_turns_release(struct sb_offsets *offsets, struct sb_region *region)
{
	if (--region->users || !region->is_closing)
		return false;
	region->is_open = region->is_closing = false;
	offsets->open_count--;
	return true;
}

void sb_turns_advance(struct sb_offsets *offsets, struct sb_region *region, uint64_t size)
{
	const struct sb_block_job *job = offsets->job;
	unsigned width;

	region->pass_left -= sb_min(size, region->pass_left);
	if (region->pass_left < job->smallest && job->keeps_open)
		region->pass_left = region->plan.length;
	if (region->pass_left < job->smallest || sb_is_spent(job, region)) {
		region->pass_left = region->plan.length;
		region->is_closing = true;
		swap(offsets->order, offsets->current, offsets->passed++);
	}
	if (sb_burst_goes_on(offsets, region))
		return;
	width = sb_min(job->open_files, offsets->region_count - offsets->passed);
	if (job->file_order == SB_FILES_AT_RANDOM)
		offsets->current = offsets->passed + sb_random_below(&offsets->random, width);
	else if (job->file_order == SB_FILES_WHOLE || ++offsets->current >= offsets->passed + width)
		offsets->current = offsets->passed;
}
