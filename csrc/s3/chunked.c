/* The aws-chunked encoding, in which a body is followed by its checksum and so is read only once.
 */
#include <inttypes.h>
#include <stdio.h>

#include "s3/client.h"

#define CHUNK ((uint64_t)1 << 20) /* as boto3's */

/* What stands before the chunk of `size` bytes; or with none, all that follows the last. */
static size_t write_frame(const struct sb_request *request, bool is_first, uint64_t size,
			  char frame[SB_FRAME_SIZE])
{
	char value[SB_CHECKSUM_SIZE];

	if (size)
		return snprintf(frame, SB_FRAME_SIZE, "%s%" PRIx64 "\r\n", is_first ? "" : "\r\n",
				size);
	return snprintf(frame, SB_FRAME_SIZE, "\r\n0\r\n%s:%s\r\n\r\n",
			sb_algorithms[request->checksum.algorithm].header,
			sb_checksum_encode(&request->checksum, value));
}

uint64_t sb_chunked_size(const struct sb_request *request)
{
	uint64_t size = request->length, whole = (size - 1) / CHUNK;
	char frame[SB_FRAME_SIZE];

	return size + whole * write_frame(request, false, CHUNK, frame) +
	       write_frame(request, true, size - whole * CHUNK, frame) +
	       write_frame(request, false, 0, frame);
}

void sb_chunked_rewind(struct sb_request *request)
{
	struct sb_framing *framing = &request->framing;

	request->moved = framing->sent = 0;
	sb_checksum_init(&request->checksum, request->checksum.algorithm);
	framing->size = write_frame(request, true, sb_min(CHUNK, request->length), framing->text);
}

static size_t read_piece(struct sb_request *request, char *out, size_t room)
{
	struct sb_framing *framing = &request->framing;
	size_t size = sb_min(room, framing->size - framing->sent);
	uint64_t left;

	if (size) {
		memcpy(out, framing->text + framing->sent, size);
		framing->sent += size;
		return size;
	}
	size = sb_body_read(request, out, sb_min(room, CHUNK - request->moved % CHUNK));
	if (!size || size >= SB_PAUSED)
		return size;
	sb_checksum_update(&request->checksum, out, size);
	left = request->length - request->moved;
	if (!left || request->moved % CHUNK == 0) {
		framing->size = write_frame(request, false, sb_min(CHUNK, left), framing->text);
		framing->sent = 0;
	}
	return size;
}

size_t sb_chunked_read(struct sb_request *request, char *out, size_t room)
{
	size_t done = 0, size = 0;

	while (done < room && (size = read_piece(request, out + done, room - done)) &&
	       size < SB_PAUSED)
		done += size;
	if (size != SB_PAUSED || !done)
		return size == SB_REFUSED || size == SB_PAUSED ? size : done;
	request->is_paused = false; /* not until the next call, which has nothing to give */
	return done;
}
