/* Every length, index and divisor of an S3 job, before any thread uses it. */
#include "core/random.h"
#include "core/run.h"
#include "s3/job.h"

#define STRINGS_OF_ENDPOINT 3
#define STRINGS_OF_NAME 3
#define STRINGS_OF_HEADER 3
#define LARGEST_BATCH 1000
#define MOST_PARTS 10000

static bool is_series(const struct sb_plan *plan, uint64_t series)
{
	return series < plan->series || series == SB_NO_SERIES;
}

/* Whether `count` series begin at `first`. */
static bool are_series(const struct sb_plan *plan, uint64_t first, uint64_t count)
{
	return first == SB_NO_SERIES ||
	       (count >= 1 && count <= plan->series && first <= plan->series - count);
}

static const char *check_verbs(const struct sb_plan *plan, const struct sb_s3_job *job)
{
	uint64_t total_weight = 0;

	SB_REQUIRE(job->verbs.size == SB_VERBS * sizeof(struct sb_verb_plan));
	for (enum sb_verb verb = 0; verb < SB_VERBS; verb++) {
		const struct sb_verb_plan *row = sb_verb_plan(job, verb);

		SB_REQUIRE(row->weight <= SB_CERTAIN);
		SB_REQUIRE(!row->weight || row->series < plan->series);
		SB_REQUIRE(is_series(plan, row->service_series));
		SB_REQUIRE(is_series(plan, row->part_series));
		SB_REQUIRE(is_series(plan, row->first_byte_series));
		SB_REQUIRE(are_series(plan, row->band_series, SB_COUNT(job->bands, uint64_t)));
		total_weight += row->weight;
	}
	SB_REQUIRE(total_weight > 0);
	/* A tracked thread that finds nothing to read or delete makes a put instead. */
	SB_REQUIRE(!job->tracked || sb_verb_plan(job, SB_PUT)->weight);
	return NULL;
}

static const char *check_names(const struct sb_s3_job *job)
{
	const uint64_t *offsets = job->name_offsets.data;
	const char *names = job->names.data;

	SB_REQUIRE(job->name_offsets.size == (job->objects + 1) * sizeof(uint64_t));
	for (uint64_t i = 0; i < job->objects; i++) {
		SB_REQUIRE(offsets[i] < offsets[i + 1] && offsets[i + 1] <= job->names.size);
		SB_REQUIRE(sb_count_strings(names + offsets[i], offsets[i + 1] - offsets[i]) >=
			   STRINGS_OF_NAME);
		/* Without a key, the request would delete the bucket. */
		SB_REQUIRE(names[offsets[i]] || !sb_verb_plan(job, SB_DELETE)->weight);
	}
	return NULL;
}

static const char *check_objects(const struct sb_s3_job *job)
{
	const uint64_t *sizes = job->sizes.data;
	bool has_uploads = job->part_size && sb_verb_plan(job, SB_PUT)->weight;
	size_t query_strings = sb_count_strings(job->query.data, job->query.size);

	SB_REQUIRE(job->objects >= 1 && job->objects <= UINT32_MAX);
	SB_REQUIRE(job->sizes.size && SB_IS_ARRAY(job->sizes, uint64_t));
	for (size_t i = 0; has_uploads && i < SB_COUNT(job->sizes, uint64_t); i++)
		SB_REQUIRE(sizes[i] / job->part_size <= MOST_PARTS);
	SB_REQUIRE(!job->versions.size || job->versions.size == job->objects * sizeof(uint32_t));
	SB_REQUIRE(job->names.size || !(job->files || job->untimed));
	SB_REQUIRE(!job->method.size || (job->untimed && !job->external));
	SB_REQUIRE(query_strings % 2 == 0 && query_strings / 2 <= SB_MAX_JOB_PARAMETERS);
	SB_REQUIRE(!job->query.size || !((const char *)job->query.data)[job->query.size - 1]);
	SB_REQUIRE(!job->files || !job->range_size);
	SB_REQUIRE(job->batch <= LARGEST_BATCH && !(job->batch && (job->shuffled || job->tracked)));
	SB_REQUIRE(job->listing < SB_LISTINGS && job->page_size >= 1);
	return job->names.size ? check_names(job) : NULL;
}

const char *sb_s3_check(const struct sb_run *run)
{
	const struct sb_plan *plan = &run->plan;
	const struct sb_s3_job *job = run->job;
	uint64_t endpoints = job->endpoint_count;
	const char *headers = job->headers.data, *wrong;
	size_t strings = sb_count_strings(headers, job->headers.size);

	SB_REQUIRE(job->concurrency >= plan->threads);
	SB_REQUIRE(job->concurrency <= plan->threads * plan->in_flight);
	SB_REQUIRE(!job->external || plan->threads == 1);
	SB_REQUIRE(endpoints >= 1 && endpoints <= job->endpoints.size);
	SB_REQUIRE(sb_count_strings(job->endpoints.data, job->endpoints.size) ==
		   endpoints * STRINGS_OF_ENDPOINT);
	SB_REQUIRE(are_series(plan, job->endpoint_series, endpoints));
	SB_REQUIRE(job->checksum < SB_ALGORITHMS && job->checksum_place < SB_CHECKSUM_PLACES);
	SB_REQUIRE(job->checksum_place != (job->external ? SB_IN_TRAILER : SB_BY_TRANSPORT));
	SB_REQUIRE(job->checksum_place == SB_IN_HEADER || !job->signed_payload);
	SB_REQUIRE(strings % STRINGS_OF_HEADER == 0 &&
		   strings / STRINGS_OF_HEADER <= SB_MAX_JOB_HEADERS);
	SB_REQUIRE(!job->headers.size || !headers[job->headers.size - 1]);
	SB_REQUIRE(!memchr(headers, '\r', job->headers.size) &&
		   !memchr(headers, '\n', job->headers.size));
	return (wrong = check_verbs(plan, job)) ? wrong : check_objects(job);
}
