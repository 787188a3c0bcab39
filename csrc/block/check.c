/* Every length, index and divisor of a block job, so that no I/O can leave its region or buffer. */
#include <math.h>

#include "block/job.h"
#include "core/random.h"
#include "core/run.h"

#define LARGEST_IO ((uint64_t)1 << 30)
#define SECTOR 512

static const char *check_sizes(const struct sb_block_job *job, const struct sb_bytes *table)
{
	const struct sb_size_share *shares = table->data;
	size_t count = SB_COUNT(*table, struct sb_size_share);

	SB_REQUIRE(count >= 1 && SB_IS_ARRAY(*table, struct sb_size_share));
	SB_REQUIRE(shares[count - 1].below == SB_CERTAIN);
	for (size_t i = 0; i < count; i++) {
		SB_REQUIRE(shares[i].size >= job->smallest && shares[i].size <= job->largest);
		SB_REQUIRE(!i || shares[i].size > shares[i - 1].size);
	}
	return NULL;
}

static const char *check_mix(const struct sb_block_job *job)
{
	const struct sb_bytes *tables[] = { [SB_READ] = &job->read_sizes,
					    [SB_WRITE] = &job->write_sizes,
					    [SB_TRIM] = &job->write_sizes };
	uint64_t total_weight = 0;
	bool has_smallest = false;
	const char *wrong;

	SB_REQUIRE(job->weights.size == SB_DRAWN_OPS * sizeof(uint64_t));
	SB_REQUIRE(job->smallest >= 1 && job->smallest <= job->largest);
	SB_REQUIRE(job->largest <= LARGEST_IO);
	for (enum sb_op op = 0; op < SB_DRAWN_OPS; op++) {
		SB_REQUIRE(sb_weight(job, op) <= SB_CERTAIN);
		total_weight += sb_weight(job, op);
		if (!sb_weight(job, op))
			continue;
		if ((wrong = check_sizes(job, tables[op])))
			return wrong;
		has_smallest |=
			((const struct sb_size_share *)tables[op]->data)->size == job->smallest;
	}
	SB_REQUIRE(total_weight == SB_CERTAIN);
	/* Or the last bytes of a limit would fall to an operation that was not asked for. */
	SB_REQUIRE(has_smallest);
	SB_REQUIRE(sb_weight(job, SB_TRIM) % SB_CERTAIN == 0);
	SB_REQUIRE(!job->trims_first ||
		   (sb_weight(job, SB_WRITE) == SB_CERTAIN && job->depth == 1));
	SB_REQUIRE(isfinite(job->cap) && job->cap >= 0 && job->capped_op <= SB_WRITE);
	SB_REQUIRE(job->cap == 0 || (sb_weight(job, SB_READ) && sb_weight(job, SB_WRITE)));
	return NULL;
}

static const char *check_zones(const struct sb_block_job *job)
{
	const struct sb_zone *zones = job->zones.data;
	size_t count = SB_COUNT(job->zones, struct sb_zone);

	SB_REQUIRE(SB_IS_ARRAY(job->zones, struct sb_zone));
	SB_REQUIRE(!count || zones[count - 1].below >= 1);
	for (size_t i = 0; i < count; i++)
		SB_REQUIRE(zones[i].start >= 0 && zones[i].start < 2 && zones[i].end >= 0 &&
			   zones[i].end < 2);
	return NULL;
}

static const char *check_verifying(const struct sb_block_job *job)
{
	const uint64_t *ends = job->extents.data;
	size_t count = SB_COUNT(job->extents, uint64_t);

	SB_REQUIRE(job->verify_key || !job->verify_backlog);
	if (!job->verify_key && !job->data_key)
		return NULL;
	SB_REQUIRE(job->verify_unit >= SECTOR && job->verify_unit % SECTOR == 0);
	SB_REQUIRE(job->smallest % job->verify_unit == 0);
	if (!job->verify_key)
		return NULL;
	SB_REQUIRE(count >= 1 && SB_IS_ARRAY(job->extents, uint64_t) && !job->trims_first);
	for (size_t i = 0; i < count; i++) {
		uint64_t size = ends[i] - (i ? ends[i - 1] : 0);

		SB_REQUIRE(size >= job->smallest && size <= job->largest);
		SB_REQUIRE(size % job->verify_unit == 0);
	}
	return NULL;
}

static const char *check_regions(const struct sb_plan *plan, const struct sb_block_job *job)
{
	const struct sb_region_plan *regions = job->regions.data;
	uint64_t descriptors = SB_COUNT(job->descriptors, int), files = descriptors - job->claims;

	SB_REQUIRE(SB_IS_ARRAY(job->descriptors, int) && job->claims <= descriptors);
	SB_REQUIRE(sb_count_strings(job->names.data, job->names.size) == files);
	SB_REQUIRE(job->is_device.size == files && job->inodes.size == files * sizeof(uint64_t));
	SB_REQUIRE(job->directories.size == (sb_opens_files(job) ? job->inodes.size : 0));
	for (size_t i = 0; i < SB_COUNT(job->directories, uint64_t); i++)
		SB_REQUIRE(((const uint64_t *)job->directories.data)[i] < descriptors);
	for (size_t i = 0; i < descriptors; i++)
		SB_REQUIRE(((const int *)job->descriptors.data)[i] >= 0 ||
			   (i < files && sb_opens_files(job)));
	SB_REQUIRE(SB_IS_ARRAY(job->regions, struct sb_region_plan));
	for (size_t i = 0; i < SB_COUNT(job->regions, struct sb_region_plan); i++) {
		const struct sb_region_plan *region = &regions[i];

		SB_REQUIRE(region->thread < plan->threads);
		SB_REQUIRE(!i || region->thread >= regions[i - 1].thread);
		SB_REQUIRE(region->file < files);
		SB_REQUIRE(region->cursor < files || region->cursor == SB_OWN_CURSOR);
		SB_REQUIRE(region->length >= job->smallest && region->length <= INT64_MAX);
		SB_REQUIRE(region->start <= INT64_MAX - region->length);
		SB_REQUIRE(region->first_byte <= region->length);
		SB_REQUIRE(region->turn_step >= 1 && region->turn_step <= plan->threads);
		SB_REQUIRE(region->first_turn <= (region->length - job->smallest) / job->align);
	}
	return NULL;
}

const char *sb_block_check(const struct sb_run *run)
{
	const struct sb_plan *plan = &run->plan;
	const struct sb_block_job *job = run->job;
	const char *wrong;

	SB_REQUIRE(plan->series >= SB_SERVICE_SERIES + SB_DRAWN_OPS);
	SB_REQUIRE(job->depth >= 1 && job->depth <= plan->in_flight);
	SB_REQUIRE(job->batch >= 1 && job->batch <= job->largest_batch);
	SB_REQUIRE(job->largest_batch <= job->depth);
	SB_REQUIRE(job->least_idle < job->depth);
	SB_REQUIRE(job->op_limits.size == plan->threads * sizeof(uint64_t));
	SB_REQUIRE(job->align >= 1);
	SB_REQUIRE(job->burst >= 1);
	SB_REQUIRE(job->skew <= SB_NORMAL && isfinite(job->skew_by));
	SB_REQUIRE(!job->skew || job->skew_by > 0);
	SB_REQUIRE(job->skew != SB_NORMAL || job->skew_by <= 1);
	SB_REQUIRE(job->floor_window >= 1);
	SB_REQUIRE(job->file_order <= SB_FILES_AT_RANDOM);
	SB_REQUIRE(job->file_burst >= 1);
	SB_REQUIRE(job->zeros_per_sector <= SECTOR);
	/* Only then does a sync cover every write that its region has counted. */
	SB_REQUIRE(!job->reports_syncs || (job->depth == 1 && plan->max_error_rate == 0));
	if ((wrong = check_mix(job)) || (wrong = check_zones(job)) ||
	    (wrong = check_verifying(job)))
		return wrong;
	return check_regions(plan, job);
}
