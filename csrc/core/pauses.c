#include "core/pauses.h"

#include <stdlib.h>

/* A pause lasts through this much idle time after a failure, which covers the S3 back-off. */
#define BACK_OFF (450 * SB_MILLISECOND)

bool sb_periods_add(struct sb_periods *periods, struct sb_period period)
{
	if (periods->count == periods->capacity) {
		size_t capacity = sb_max(2 * periods->capacity, 16);
		struct sb_period *items = realloc(periods->items, capacity * sizeof(*items));

		if (!items)
			return false;
		periods->items = items;
		periods->capacity = capacity;
	}
	periods->items[periods->count++] = period;
	return true;
}

void sb_pauses_free(struct sb_pauses *pauses)
{
	free(pauses->ended.items);
	free(pauses->suspensions.items);
	free(pauses->held);
}

static void raise_last_success(struct sb_pauses *pauses, uint64_t now)
{
	uint64_t last = pauses->last_success;

	while (last < now && !atomic_compare_exchange_weak(&pauses->last_success, &last, now))
		;
}

bool sb_pauses_note_success(struct sb_pauses *pauses, uint64_t now)
{
	if (sb_since(pauses->last_success, now) >= SB_SHORTEST_PAUSE)
		return false;
	raise_last_success(pauses, now);
	return true;
}

static bool is_failing(const struct sb_pauses *pauses)
{
	return pauses->failing.ended > pauses->last_success;
}

/*
 * Successes may have gone unreported for a tick. An operation that began or failed within that
 * tick, and was followed by none, marks the start of the pause more closely.
 */
static uint64_t pause_start(const struct sb_pauses *pauses, uint64_t busy_since, uint64_t mark)
{
	uint64_t last = pauses->last_success;

	return sb_max(busy_since, mark < last + SB_TICK ? sb_max(last, mark) : last);
}

void sb_pauses_note_failure(struct sb_pauses *pauses, uint64_t busy_since, uint64_t now)
{
	if (!is_failing(pauses))
		pauses->failing.began = pause_start(pauses, sb_min(busy_since, now), now);
	pauses->failing.ended = sb_max(pauses->failing.ended, now);
}

static bool is_long_enough(struct sb_period period)
{
	return sb_since(period.began, period.ended) >= SB_SHORTEST_PAUSE;
}

unsigned sb_pauses_open(const struct sb_pauses *pauses, uint64_t busy_since, uint64_t now,
			struct sb_period open[2])
{
	uint64_t last = pauses->last_success;
	struct sb_period failing = { sb_max(pauses->failing.began, last), pauses->failing.ended };
	struct sb_period latest = { sb_max(busy_since, last), now };
	unsigned count = 0;

	if (is_failing(pauses) && sb_min(busy_since, now) <= failing.ended + BACK_OFF)
		latest.began = failing.began;
	else if (is_long_enough(failing))
		open[count++] = failing;
	if (is_long_enough(latest))
		open[count++] = latest;
	return count;
}

bool sb_pauses_end(struct sb_pauses *pauses, uint64_t busy_since, uint64_t began, uint64_t now)
{
	struct sb_period open[2];
	unsigned count = sb_pauses_open(pauses, pause_start(pauses, busy_since, began), now, open);

	raise_last_success(pauses, now);
	for (unsigned i = 0; i < count; i++)
		if (!sb_periods_add(&pauses->ended, open[i]))
			return false;
	return true;
}

static bool was_held(const struct sb_periods *pauses, const struct sb_span *span)
{
	for (size_t i = pauses->count; i && pauses->items[i - 1].ended > span->began; i--)
		if (pauses->items[i - 1].began < span->ended)
			return true;
	return false;
}

void sb_pauses_count_held(struct sb_pauses *pauses, const struct sb_slice *slice)
{
	for (unsigned i = 0; i < slice->carried_count; i++)
		pauses->held[slice->carried[i].series] +=
			was_held(&pauses->ended, &slice->carried[i]);
}
