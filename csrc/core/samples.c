#include "core/samples.h"

#include <stdlib.h>
#include <string.h>

#define MOST_ROWS (UINT64_C(1) << 17)
#define MOST_EXACT_ROWS (UINT64_C(1) << 22)

static void add(struct sb_sample *to, struct sb_sample from)
{
	to->ops += from.ops;
	to->bytes += from.bytes;
	to->errors += from.errors;
	to->sum += from.sum;
	to->max = sb_max(to->max, from.max);
}

static void double_width(struct sb_samples *samples)
{
	for (uint64_t row = 1; row < samples->used; row++) {
		for (unsigned series = 0; series < samples->series; series++) {
			struct sb_sample *from = &samples->rows[row * samples->series + series];

			add(&samples->rows[row / 2 * samples->series + series], *from);
			*from = (struct sb_sample){ 0 };
		}
	}
	samples->used = (samples->used + 1) / 2;
	samples->width *= 2;
}

static bool grow(struct sb_samples *samples, uint64_t capacity)
{
	size_t row_size = samples->series * sizeof(*samples->rows);
	char *rows = row_size ? realloc(samples->rows, capacity * row_size) : NULL;

	if (!rows)
		return false;
	memset(rows + samples->capacity * row_size, 0, (capacity - samples->capacity) * row_size);
	samples->rows = (struct sb_sample *)rows;
	samples->capacity = capacity;
	return true;
}

bool sb_samples_add(struct sb_samples *samples, uint64_t time, unsigned series,
		    struct sb_sample sample)
{
	uint64_t row;

	while (!samples->is_exact && time / samples->width >= MOST_ROWS)
		double_width(samples);
	row = time / samples->width;
	if (row >= MOST_EXACT_ROWS)
		return false;
	if (row >= samples->capacity && !grow(samples, row + row / 4 + 16))
		return false;
	samples->used = sb_max(samples->used, row + 1);
	add(&samples->rows[row * samples->series + series], sample);
	return true;
}
