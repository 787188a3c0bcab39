/*
 * The first eight bytes of every sector that storbench fills: 32 random bits, and 32 that follow
 * from them and the sector's offset. They look as random as the rest, and show whose a file is.
 */
#ifndef SB_STAMP_H
#define SB_STAMP_H

#include <stddef.h>
#include <stdint.h>

#define SB_SECTOR 512

struct sb_sectors {
	uint64_t stamped, zero, other;
};

/* Stamps random data that is bound for `offset`. */
void sb_stamp(void *data, size_t size, uint64_t offset);

/* Sorts the sectors of data that was read from `offset`, a multiple of the sector size. */
struct sb_sectors sb_stamp_count(const void *data, size_t size, uint64_t offset);

#endif
