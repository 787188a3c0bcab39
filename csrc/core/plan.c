#include "core/plan.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#define MOST_THREADS 4096
#define MOST_SERIES 8192
#define MOST_IN_FLIGHT 65536
#define FIELD(member) SB_FIELD(struct sb_plan, member)

const struct sb_field sb_plan_fields[] = {
	FIELD(threads),
	FIELD(series),
	FIELD(op_series),
	FIELD(warmup),
	FIELD(cooldown),
	FIELD(duration),
	FIELD(timeout),
	FIELD(expected_ops),
	FIELD(seed),
	FIELD(open_loop),
	FIELD(poisson),
	FIELD(rate),
	FIELD(cpus),
	FIELD(max_error_rate),
	FIELD(in_flight),
	FIELD(flushes),
	FIELD(counted_series),
	FIELD(prefetch),
	{ 0 },
};

size_t sb_count_strings(const void *data, size_t size)
{
	size_t count = 0;

	for (size_t at = 0; at < size; at++)
		count += !((const char *)data)[at];
	return count;
}

const char *sb_plan_check(const struct sb_plan *plan)
{
	const uint64_t *cpus = plan->cpus.data;

	SB_REQUIRE(plan->threads >= 1 && plan->threads <= MOST_THREADS);
	SB_REQUIRE(plan->series >= 1 && plan->series <= MOST_SERIES);
	SB_REQUIRE(plan->op_series <= plan->series);
	SB_REQUIRE(plan->in_flight >= 1 && plan->in_flight <= MOST_IN_FLIGHT);
	SB_REQUIRE(plan->timeout > 0);
	SB_REQUIRE(isfinite(plan->rate) && plan->rate >= 0);
	SB_REQUIRE(plan->rate > 0 || !plan->open_loop);
	SB_REQUIRE(plan->max_error_rate >= 0 && plan->max_error_rate <= 1);
	SB_REQUIRE(SB_IS_ARRAY(plan->cpus, uint64_t));
	for (size_t i = 0; i < SB_COUNT(plan->cpus, uint64_t); i++)
		SB_REQUIRE(cpus[i] < CPU_SETSIZE);
	return NULL;
}

void sb_plan_free(void *plan, const struct sb_field *fields)
{
	for (const struct sb_field *field = fields; field->name; field++) {
		struct sb_bytes *bytes = (struct sb_bytes *)((char *)plan + field->offset);

		if (field->type != SB_FIELD_BYTES || !bytes->data)
			continue;
		explicit_bzero(bytes->data, bytes->size);
		free(bytes->data);
	}
}
