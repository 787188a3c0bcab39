#include "core/plan.h"

#include <stdlib.h>
#include <string.h>

#define FIELD(member) SB_FIELD(struct sb_plan, member)

const struct sb_field sb_plan_fields[] = {
	FIELD(threads),	 FIELD(series),		FIELD(op_series), FIELD(warmup),
	FIELD(cooldown), FIELD(duration),	FIELD(timeout),	  FIELD(expected_ops),
	FIELD(seed),	 FIELD(open_loop),	FIELD(poisson),	  FIELD(rate),
	FIELD(cpus),	 FIELD(max_error_rate), FIELD(in_flight), FIELD(flushes),
	{ 0 },
};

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
