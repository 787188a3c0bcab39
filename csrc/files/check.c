/* Every length, index and divisor of a files job. */
#include "core/payload.h"
#include "files/job.h"

#define LARGEST_BLOCK ((uint64_t)1 << 30)
#define MOST_FILES ((uint64_t)1 << 60)

static const char *check_mix(const struct sb_files_job *job)
{
	const int *descriptors = job->descriptors.data;
	bool is_named = sb_files_are_named(job);
	uint64_t total_weight = 0;

	for (enum sb_file_op op = 0; op < SB_FILE_OPS; op++) {
		bool changes = op == SB_FILE_CREATE || op >= SB_FILE_RENAME ||
			       (op == SB_FILE_READ && job->reads_back);

		SB_REQUIRE(sb_file_weight(job, op) <= UINT32_MAX);
		total_weight += sb_file_weight(job, op);
		if (!sb_file_weight(job, op))
			continue;
		if (changes && !is_named)
			SB_REQUIRE(descriptors[SB_CHANGING_ROOT] >= 0);
		else
			SB_REQUIRE(
				(descriptors[SB_FIXED_ROOT] >= 0 || job->named.size) &&
				(op == SB_FILE_LIST ? job->fixed_directories : job->fixed_files));
	}
	SB_REQUIRE(total_weight > 0);
	SB_REQUIRE(is_named || !job->named.size);
	SB_REQUIRE(!is_named ||
		   (descriptors[SB_NAME_OFFSETS] >= 0 && !sb_file_weight(job, SB_FILE_RENAME)));
	return NULL;
}

const char *sb_files_check(const struct sb_run *run)
{
	const struct sb_files_job *job = run->job;
	const struct sb_file_share *shares = job->shares.data;
	const struct sb_named_file *named = job->named.data;
	size_t names = SB_COUNT(job->named, struct sb_named_file);
	size_t descriptors = SB_COUNT(job->descriptors, int);

	SB_REQUIRE(run->plan.series >= (uint64_t)2 * SB_FILE_OPS);
	SB_REQUIRE(SB_IS_ARRAY(job->descriptors, int) && descriptors >= SB_FILE_DESCRIPTORS);
	SB_REQUIRE(SB_IS_ARRAY(job->named, struct sb_named_file));
	SB_REQUIRE(!names || (names == job->fixed_files && !job->fixed_directories));
	for (size_t i = 0; i < names; i++)
		SB_REQUIRE(named[i].directory < descriptors);
	SB_REQUIRE(job->weights.size == SB_FILE_OPS * sizeof(uint64_t));
	SB_REQUIRE(job->sizes.size && SB_IS_ARRAY(job->sizes, uint64_t));
	SB_REQUIRE(job->shares.size == run->plan.threads * sizeof(*shares));
	for (unsigned i = 0; i < run->plan.threads; i++)
		SB_REQUIRE(shares[i].head <= shares[i].tail && shares[i].tail <= MOST_FILES);
	SB_REQUIRE(job->fixed_files <= MOST_FILES && job->fixed_directories <= MOST_FILES);
	SB_REQUIRE(job->per_directory >= 1);
	SB_REQUIRE(job->block_size >= 4096 && job->block_size <= LARGEST_BLOCK);
	SB_REQUIRE(job->block_size % SB_PAYLOAD_STEP == 0);
	return check_mix(job);
}
