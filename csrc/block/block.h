/* The block engine: files and devices, through any queue in queue.h. */
#ifndef SB_BLOCK_H
#define SB_BLOCK_H

#include "core/run.h"

extern const struct sb_engine sb_block_engine;

/* Whether the kernel allows the named queue: 0 or a negative errno. */
int sb_block_probe(const char *queue);

#endif
