/* An hour and more of storage that is down for 600 ms in every second, by hangs and by errors. */
#include <inttypes.h>
#include <stdio.h>

#include "core/pauses.h"

#define STEP (10 * SB_MILLISECOND)

static bool succeed(struct sb_pauses *pauses, uint64_t began, uint64_t now)
{
	return sb_pauses_note_success(pauses, now) || sb_pauses_end(pauses, SB_SECOND, began, now);
}

int main(void)
{
	struct sb_pauses pauses = { 0 };
	uint64_t total = 0;

	for (uint64_t second = 1; second <= 5000; second++) {
		uint64_t start = second * SB_SECOND, down = start + 40 * STEP;

		for (uint64_t now = start + STEP; now <= down; now += STEP)
			if (!succeed(&pauses, now - STEP, now))
				return 1;
		for (uint64_t now = down + 1; second % 2 && now < start + SB_SECOND; now += STEP)
			sb_pauses_note_failure(&pauses, SB_SECOND, now);
		if (!succeed(&pauses, down, start + SB_SECOND))
			return 1;
	}
	for (size_t i = 0; i < pauses.ended.count; i++)
		total += pauses.ended.items[i].ended - pauses.ended.items[i].began;
	printf("%zu pauses, %" PRIu64 " ms\n", pauses.ended.count,
	       (total + SB_MILLISECOND / 2) / SB_MILLISECOND);
	sb_pauses_free(&pauses);
	return 0;
}
