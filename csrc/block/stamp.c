#include "block/stamp.h"

#include <stdbool.h>
#include <string.h>

#include "core/clock.h"
#include "core/random.h"

static uint64_t stamp_of(const char *sector, uint64_t offset)
{
	uint64_t word, check;

	memcpy(&word, sector, sizeof(word));
	word &= UINT32_MAX;
	check = ((word << 32 | word) ^ offset ^ UINT64_C(0x73746f7262656e63)) *
		UINT64_C(0x9e3779b97f4a7c15);
	return (check & ~(uint64_t)UINT32_MAX) | word;
}

/* Two writes that each hold a part of a stamp can agree on it only if its offset decides it. */
static void stamp_part(char *data, size_t size, uint64_t offset)
{
	size_t within = offset % SB_SECTOR;
	uint64_t word = sb_mix(offset - within + 1);
	uint64_t stamp = stamp_of((const char *)&word, offset - within);

	memcpy(data, (char *)&stamp + within, sb_min(size, sizeof(stamp) - within));
}

void sb_stamp(void *data, size_t size, uint64_t offset)
{
	size_t at = -offset % SB_SECTOR;

	if (at > SB_SECTOR - sizeof(uint64_t))
		stamp_part(data, size, offset);
	for (; at + sizeof(uint64_t) <= size; at += SB_SECTOR) {
		char *sector = (char *)data + at;
		uint64_t stamp = stamp_of(sector, offset + at);

		memcpy(sector, &stamp, sizeof(stamp));
	}
	if (at < size)
		stamp_part((char *)data + at, size - at, offset + at);
}

static bool is_zero(const char *data, size_t size)
{
	return data[0] == 0 && memcmp(data, data + 1, size - 1) == 0;
}

struct sb_sectors sb_stamp_count(const void *data, size_t size, uint64_t offset)
{
	struct sb_sectors sectors = { 0 };

	for (size_t at = 0; at < size; at += SB_SECTOR) {
		const char *sector = (const char *)data + at;
		size_t length = sb_min(size - at, SB_SECTOR);
		uint64_t stamp = length >= sizeof(stamp) ? stamp_of(sector, offset + at) : 0;

		if (is_zero(sector, length))
			sectors.zero++;
		else if (length >= sizeof(stamp) && memcmp(sector, &stamp, sizeof(stamp)) == 0)
			sectors.stamped++;
		else
			sectors.other++;
	}
	return sectors;
}
