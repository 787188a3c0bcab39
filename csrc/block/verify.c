#include "block/verify.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "block/stamp.h"
#include "core/payload.h"
#include "core/random.h"

#define HEADER_AT sizeof(uint64_t) /* after the first sector's stamp */

struct identity {
	uint64_t key, file, offset, generation;
};

/* The identity is masked by its own hash, so that no two blocks have a word in common. */
struct header {
	uint64_t hash;
	struct identity masked;
};

static uint64_t hash_of(struct identity id)
{
	return sb_mix(sb_mix(sb_mix(sb_mix(id.key + 1) + id.file) + id.offset) + id.generation);
}

static struct identity mask(struct identity id, uint64_t hash)
{
	return (struct identity){ id.key ^ sb_mix(hash + 1), id.file ^ sb_mix(hash + 2),
				  id.offset ^ sb_mix(hash + 3), id.generation ^ sb_mix(hash + 4) };
}

static void generate(struct identity id, char *buffer, size_t size)
{
	struct header header = { .hash = hash_of(id) };
	struct sb_payload payload;

	header.masked = mask(id, header.hash);
	sb_payload_seed(&payload, header.hash);
	sb_payload_fill(&payload, buffer, size);
	sb_stamp(buffer, size, id.offset);
	memcpy(buffer + HEADER_AT, &header, sizeof(header));
}

static struct identity identity_of(const struct sb_block_job *job, const struct sb_io *io,
				   size_t at)
{
	return (struct identity){ job->data_key, io->file, io->offset + at, io->generation };
}

void sb_verify_fill(const struct sb_block_job *job, const struct sb_io *io)
{
	size_t unit = job->verify_unit;

	for (size_t at = 0; at + unit <= io->size; at += unit)
		generate(identity_of(job, io, at), (char *)io->buffer + at, unit);
}

static bool read_header(const char *data, struct identity *found)
{
	struct header header;

	memcpy(&header, data + HEADER_AT, sizeof(header));
	*found = mask(header.masked, header.hash);
	return hash_of(*found) == header.hash;
}

static size_t first_difference(const char *data, const char *expected)
{
	size_t at = 0;

	while (data[at] == expected[at])
		at++;
	return at;
}

static const char *corrupt_at(uint64_t offset, char *detail, size_t detail_size)
{
	snprintf(detail, detail_size, "the first wrong byte is at offset %" PRIu64, offset);
	return "corrupt";
}

static const char *explain(struct identity wanted, const char *data, size_t size, size_t wrong,
			   char *detail, size_t detail_size)
{
	struct identity found;
	bool has_header = read_header(data, &found);

	if (has_header && (found.offset != wanted.offset ||
			   (found.key == wanted.key && found.file != wanted.file))) {
		snprintf(detail, detail_size, "it holds the block written to offset %" PRIu64 "%s",
			 found.offset, found.file == wanted.file ? "" : " of another file");
		return "misplaced";
	}
	if (has_header && found.key == wanted.key && found.generation != wanted.generation) {
		snprintf(detail, detail_size,
			 "it holds write %" PRIu64 " of the block, not write %" PRIu64,
			 found.generation, wanted.generation);
		return "stale";
	}
	if (has_header ? found.key != wanted.key
		       : wrong < HEADER_AT && !sb_stamp_count(data, size, wanted.offset).other) {
		snprintf(detail, detail_size, "it holds nothing that this run wrote");
		return "stale";
	}
	return corrupt_at(wanted.offset + wrong, detail, detail_size);
}

static const char *check_block(const struct sb_block_job *job, struct identity wanted,
			       const char *data, char *spare, char *detail, size_t detail_size)
{
	size_t size = job->verify_unit;
	uint64_t offset = wanted.offset;

	if (job->any_writer && !read_header(data, &wanted)) {
		snprintf(detail, detail_size,
			 "no verifiable block starts at offset %" PRIu64
			 "; was it written with verify, at this block size?",
			 offset);
		return "corrupt";
	}
	wanted.offset = offset;
	generate(wanted, spare, size);
	if (memcmp(data, spare, size) == 0)
		return NULL;
	return explain(wanted, data, size, first_difference(data, spare), detail, detail_size);
}

const char *sb_verify_check(const struct sb_block_job *job, const struct sb_io *io, void *spare,
			    char *detail, size_t detail_size)
{
	const char *data = io->buffer, *kind = NULL;

	if (job->pattern.size) {
		if (memcmp(data, spare, io->size) == 0)
			return NULL;
		return corrupt_at(io->offset + first_difference(data, spare), detail, detail_size);
	}
	for (size_t at = 0; !kind && at < io->size; at += job->verify_unit)
		kind = check_block(job, identity_of(job, io, at), data + at, spare, detail,
				   detail_size);
	return kind;
}

struct sb_block_found sb_verify_identify(uint64_t key, uint64_t file, uint64_t offset,
					 const char *data, size_t size, char *spare)
{
	struct identity found;

	if (!read_header(data, &found)) {
		struct sb_sectors sectors = sb_stamp_count(data, size, offset);
		bool is_partly_written = sectors.stamped && (sectors.zero || sectors.other);

		return (struct sb_block_found){ is_partly_written ? SB_BLOCK_TORN : SB_BLOCK_ABSENT,
						0 };
	}
	if (found.key != key)
		return (struct sb_block_found){ found.key > key ? SB_BLOCK_HIGHER_KEY
								: SB_BLOCK_ABSENT,
						0 };
	if (found.file != file || found.offset != offset)
		return (struct sb_block_found){ SB_BLOCK_MISPLACED, 0 };
	generate(found, spare, size);
	return (struct sb_block_found){ memcmp(data, spare, size) ? SB_BLOCK_TORN : SB_BLOCK_WHOLE,
					found.generation };
}
