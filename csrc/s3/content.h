/*
 * What a generated object holds. Any stretch of it can be made again from the object's identity,
 * so a body is resent, hashed or verified without being kept. Every 4 KiB starts with a stamp that
 * looks like noise but says which block of which version of which object it is.
 */
#ifndef SB_S3_CONTENT_H
#define SB_S3_CONTENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SB_STAMP_SIZE 24

struct sb_content {
	uint64_t salt; /* random, and shared by a set of objects */
	uint32_t index, version;
};

/* The first wrong byte of a body, and how its block began. Starts as zeros. */
struct sb_comparison {
	bool differs;
	uint64_t offset;
	unsigned stamp_size;
	unsigned char stamp[SB_STAMP_SIZE];
};

void sb_content_fill(const struct sb_content *content, uint64_t offset, char *out, size_t size);

/* Takes a body piece by piece, in order. */
void sb_content_compare(const struct sb_content *content, uint64_t offset, const char *data,
			size_t size, struct sb_comparison *comparison);

/* For a body that differs: returns "corrupt", "misplaced" or "stale", and writes the evidence. */
const char *sb_content_diagnose(const struct sb_content *content,
				const struct sb_comparison *comparison, char *evidence,
				size_t size);

#endif
