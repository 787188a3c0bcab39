/*
 * Data that no store can compress or deduplicate: sixteen xorshift128+ generators side by side,
 * run with the widest vectors that the CPU has. A seed gives the same bytes on every CPU.
 */
#ifndef SB_PAYLOAD_H
#define SB_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

#define SB_PAYLOAD_LANES 16
/* A stream does not depend on how it is cut into fills, if each is a multiple of this. */
#define SB_PAYLOAD_STEP (SB_PAYLOAD_LANES * sizeof(uint64_t))

struct sb_payload {
	uint64_t older[SB_PAYLOAD_LANES], newer[SB_PAYLOAD_LANES];
};

/* A stream that no other thread or run repeats. Returns 0 or a negative errno. */
int sb_payload_init(struct sb_payload *payload);

/* A stream that can be made again, to verify it. */
void sb_payload_seed(struct sb_payload *payload, uint64_t seed);

void sb_payload_fill(struct sb_payload *payload, void *buffer, size_t size);

#endif
