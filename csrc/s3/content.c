#include "s3/content.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/clock.h"
#include "core/payload.h"
#include "core/random.h"

#define BLOCK 4096

/* The other two are masked by the seed, which also serves as their checksum. */
struct stamp {
	uint64_t seed, identity, block;
};

_Static_assert(sizeof(struct stamp) == SB_STAMP_SIZE, "a stamp has no padding");

static uint64_t seed_of(uint64_t salt, uint64_t identity, uint64_t block)
{
	return sb_mix(sb_mix(salt + identity) + block);
}

static void fill_block(const struct sb_content *content, uint64_t block, char *out)
{
	uint64_t identity = (uint64_t)content->index << 32 | content->version;
	uint64_t seed = seed_of(content->salt, identity, block);
	struct stamp stamp = { seed, identity ^ sb_mix(seed + 1), block ^ sb_mix(seed + 2) };
	struct sb_payload payload;

	sb_payload_seed(&payload, seed);
	sb_payload_fill(&payload, out, BLOCK);
	memcpy(out, &stamp, sizeof(stamp));
}

void sb_content_fill(const struct sb_content *content, uint64_t offset, char *out, size_t size)
{
	char whole[BLOCK];

	for (size_t piece; size; offset += piece, out += piece, size -= piece) {
		piece = sb_min(size, BLOCK - offset % BLOCK);
		fill_block(content, offset / BLOCK, piece == BLOCK ? out : whole);
		if (piece < BLOCK)
			memcpy(out, whole + offset % BLOCK, piece);
	}
}

static void gather_stamp(struct sb_comparison *comparison, size_t within, const char *data,
			 size_t size)
{
	if (within == 0)
		comparison->stamp_size = 0;
	if (within != comparison->stamp_size)
		return;
	size = sb_min(size, SB_STAMP_SIZE - within);
	memcpy(comparison->stamp + within, data, size);
	comparison->stamp_size += size;
}

void sb_content_compare(const struct sb_content *content, uint64_t offset, const char *data,
			size_t size, struct sb_comparison *comparison)
{
	char whole[BLOCK];

	for (size_t piece; size; offset += piece, data += piece, size -= piece) {
		size_t within = offset % BLOCK, same = 0;

		if (comparison->differs && offset / BLOCK != comparison->offset / BLOCK)
			return;
		piece = sb_min(size, BLOCK - within);
		gather_stamp(comparison, within, data, piece);
		if (comparison->differs)
			continue;
		fill_block(content, offset / BLOCK, whole);
		if (memcmp(data, whole + within, piece) == 0)
			continue;
		while (data[same] == whole[within + same])
			same++;
		comparison->differs = true;
		comparison->offset = offset + same;
	}
}

const char *sb_content_diagnose(const struct sb_content *content,
				const struct sb_comparison *comparison, char *evidence, size_t size)
{
	uint64_t wanted = comparison->offset / BLOCK, identity, block;
	struct stamp stamp;
	bool stamped;

	memcpy(&stamp, comparison->stamp, sizeof(stamp));
	identity = stamp.identity ^ sb_mix(stamp.seed + 1);
	block = stamp.block ^ sb_mix(stamp.seed + 2);
	stamped = comparison->stamp_size == SB_STAMP_SIZE &&
		  stamp.seed == seed_of(content->salt, identity, block);
	if (stamped && (identity >> 32 != content->index || block != wanted)) {
		snprintf(evidence, size,
			 "offset %" PRIu64 " holds what was put at offset %" PRIu64
			 " of object %08" PRIu64,
			 wanted * BLOCK, block * BLOCK, identity >> 32);
		return "misplaced";
	}
	if (stamped && (uint32_t)identity != content->version) {
		snprintf(evidence, size,
			 "offset %" PRIu64 " holds version %" PRIu32 ", but %" PRIu32
			 " was put last",
			 wanted * BLOCK, (uint32_t)identity, content->version);
		return "stale";
	}
	snprintf(evidence, size, "the byte at offset %" PRIu64 " is not what was put",
		 comparison->offset);
	return "corrupt";
}
