#include "core/recent.h"

#include <errno.h>
#include <stdlib.h>

static struct sb_cell *row_of(const struct sb_recent *recent, uint64_t tick)
{
	return recent->rows + tick % SB_RECENT_TICKS * recent->series;
}

int sb_recent_init(struct sb_recent *recent, unsigned series)
{
	recent->series = series;
	recent->rows = calloc((size_t)(SB_RECENT_TICKS + 1) * series, sizeof(*recent->rows));
	if (!recent->rows)
		return -ENOMEM;
	recent->older = recent->rows + (size_t)SB_RECENT_TICKS * series;
	return 0;
}

int sb_recent_advance(struct sb_recent *recent, uint64_t tick)
{
	uint64_t end = sb_min(tick, recent->first + SB_RECENT_TICKS);
	int error = 0;

	for (; recent->first < end; recent->first++) {
		struct sb_cell *row = row_of(recent, recent->first);

		for (unsigned series = 0; series < recent->series; series++)
			if (sb_cell_move(&recent->older[series], &row[series]))
				error = -ENOMEM;
	}
	recent->first = sb_max(recent->first, tick);
	return error;
}

int sb_recent_add(struct sb_recent *recent, uint64_t tick, unsigned series,
		  const struct sb_cell *cell)
{
	/* The ring must reach as far as this tick. */
	uint64_t oldest = sb_since(SB_RECENT_TICKS - 1, tick);
	struct sb_cell *row;

	if (sb_recent_advance(recent, oldest))
		return -ENOMEM;
	row = tick < recent->first ? recent->older : row_of(recent, tick);
	return sb_cell_add(&row[series], cell);
}

void sb_recent_clear(struct sb_recent *recent)
{
	for (unsigned series = 0; series < recent->series; series++) {
		free(recent->older[series].counts);
		recent->older[series] = (struct sb_cell){ 0 };
	}
}

void sb_recent_free(struct sb_recent *recent)
{
	for (unsigned i = 0; recent->rows && i < (SB_RECENT_TICKS + 1) * recent->series; i++)
		free(recent->rows[i].counts);
	free(recent->rows);
}
