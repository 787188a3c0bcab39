/*
 * What Python asks of a run. A plan arrives as a dict, and tables of fields say where each entry
 * goes. Every field must be present. Python has judged what the user asked for; the checks here
 * keep a mistake of its own from reaching memory or a device.
 */
#ifndef SB_PLAN_H
#define SB_PLAN_H

#include <stddef.h>
#include <stdint.h>

/* A copy that the run owns, aligned for any array and followed by a NUL, so also a C string. */
struct sb_bytes {
	void *data;
	size_t size;
};

enum sb_field_type {
	SB_FIELD_INTEGER,
	SB_FIELD_REAL,
	SB_FIELD_BYTES
};

/* A table ends with a field that has no name. */
struct sb_field {
	const char *name;
	size_t offset;
	enum sb_field_type type;
};

/* clang-format off */
#define SB_FIELD(plan, member) {				\
	#member, offsetof(plan, member),			\
	_Generic(((plan *)0)->member,				\
		 uint64_t: SB_FIELD_INTEGER,			\
		 double: SB_FIELD_REAL,				\
		 struct sb_bytes: SB_FIELD_BYTES) }
/* clang-format on */

/* The part that all engines share. Times are nanoseconds. */
struct sb_plan {
	uint64_t threads;
	uint64_t series;	 /* how many the engine records */
	uint64_t op_series;	 /* the first so many are operations; the rest are other timings */
	uint64_t counted_series; /* of those, the first so many are not syncs */
	uint64_t in_flight;	 /* the most requests that one thread has at once */
	uint64_t warmup, cooldown;
	uint64_t flushes;  /* if set, the rate includes the final flush, after the deadline */
	uint64_t duration; /* SB_NEVER: until the work runs out, or a stop */
	uint64_t timeout;  /* how long a worker may wait on storage before the run is given up */
	uint64_t expected_ops; /* of a run bound by an amount, for the error budget; else 0 */
	uint64_t seed;
	uint64_t open_loop; /* if set, `rate` is a schedule to keep; otherwise a ceiling */
	uint64_t poisson;
	uint64_t prefetch; /* the lateness that a ceiling makes up for, if not the usual */
	double rate;	   /* operations per second over all threads; 0 for no limit */
	double max_error_rate;
	struct sb_bytes cpus; /* uint64_t each; threads are pinned to them in turn */
};

extern const struct sb_field sb_plan_fields[];

/* For a check: returns the condition as text unless it holds. */
#define SB_REQUIRE(condition)              \
	do {                               \
		if (!(condition))          \
			return #condition; \
	} while (0)

/* How many whole items of a type the bytes hold, and whether they hold nothing else. */
#define SB_COUNT(bytes, type) ((bytes).size / sizeof(type))
#define SB_IS_ARRAY(bytes, type) ((bytes).size % sizeof(type) == 0)

/* How many strings lie end to end in the bytes, each with its NUL. */
size_t sb_count_strings(const void *data, size_t size);

/* Returns what is wrong with the plan, or NULL. */
const char *sb_plan_check(const struct sb_plan *plan);

/* Wipes and frees the bytes of `plan`, which may hold credentials. */
void sb_plan_free(void *plan, const struct sb_field *fields);

#endif
