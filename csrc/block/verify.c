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

static struct identity identity_of(uint64_t key, const struct sb_io *io)
{
	return (struct identity){ key, io->file, io->offset, io->generation };
}

void sb_verify_fill(uint64_t key, const struct sb_io *io)
{
	generate(identity_of(key, io), io->buffer, io->size);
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
	struct header header;
	bool has_header;

	memcpy(&header, data + HEADER_AT, sizeof(header));
	found = mask(header.masked, header.hash);
	has_header = hash_of(found) == header.hash;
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

const char *sb_verify_check(const struct sb_block_job *job, const struct sb_io *io, void *spare,
			    char *detail, size_t detail_size)
{
	struct identity wanted = identity_of(job->verify_key, io);
	const char *data = io->buffer, *expected = spare;
	size_t wrong = 0;

	if (!job->pattern.size)
		generate(wanted, spare, io->size);
	if (memcmp(data, expected, io->size) == 0)
		return NULL;
	while (data[wrong] == expected[wrong])
		wrong++;
	if (job->pattern.size)
		return corrupt_at(io->offset + wrong, detail, detail_size);
	return explain(wanted, data, io->size, wrong, detail, detail_size);
}
