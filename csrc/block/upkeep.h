/* What the loop does to whole files between I/Os: opens, closes, syncs and drops of the cache. */
#ifndef SB_UPKEEP_H
#define SB_UPKEEP_H

#include "block/loop.h"

/* For an I/O that is about to be submitted. False if the run has failed. */
bool sb_upkeep_before(struct sb_block_loop *loop, const struct sb_io *io);

/* For the idle I/Os from `first_idle` on, once all of them have been counted. */
void sb_upkeep_after(struct sb_block_loop *loop, unsigned first_idle);

void sb_upkeep_finish(struct sb_block_loop *loop);

#endif
