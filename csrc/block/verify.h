/*
 * Each block records its run, its offset and its write count in a header. Every other byte
 * follows from that header, so a block can be checked whole with no record of its contents.
 * Results keep only the key and counts, so this layout is part of the result format.
 */
#ifndef SB_VERIFY_H
#define SB_VERIFY_H

#include "block/job.h"

/* Fills the buffer of `io` for its place and generation. */
void sb_verify_fill(const struct sb_block_job *job, const struct sb_io *io);

/*
 * NULL if the buffer holds what it should. Otherwise "corrupt", "misplaced" or "stale", with the
 * particulars in `detail`. `spare` is as large as the buffer. It holds the job's pattern, if that
 * is what blocks are filled with, and is otherwise overwritten.
 */
const char *sb_verify_check(const struct sb_block_job *job, const struct sb_io *io, void *spare,
			    char *detail, size_t detail_size);

enum sb_block_state {
	SB_BLOCK_WHOLE,
	SB_BLOCK_TORN, /* only a part of it is as it was written */
	SB_BLOCK_MISPLACED,
	SB_BLOCK_ABSENT,    /* it holds nothing that the run wrote */
	SB_BLOCK_HIGHER_KEY /* the same, but it is a block of a run with a higher key */
};

struct sb_block_found {
	uint64_t state;
	uint64_t generation; /* 0 unless the header is the run's own for this place */
};

/* What a block holds, when its generation is not known. `spare` is overwritten. */
struct sb_block_found sb_verify_identify(uint64_t key, uint64_t file, uint64_t offset,
					 const char *data, size_t size, char *spare);

#endif
