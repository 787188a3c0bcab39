/*
 * Whose turn it is, when the run opens the files. A thread works in the first job->open_files
 * regions whose pass is not over. Once all passes are, the next round begins.
 */
#ifndef SB_TURNS_H
#define SB_TURNS_H

#include "block/offsets.h"

/* NULL if a file must be closed first. Some region must be unspent. */
struct sb_region *sb_turns_current(struct sb_offsets *offsets);

/* For each I/O that is placed in the current region, and when that I/O is over. */
void sb_turns_hold(struct sb_offsets *offsets, struct sb_region *region);
/* True if the region's file is now to be closed. */
bool sb_turns_release(struct sb_offsets *offsets, struct sb_region *region);

/* After an I/O of that size, which is spent. */
void sb_turns_advance(struct sb_offsets *offsets, struct sb_region *region, uint64_t size);

#endif
