#include "s3/client.h"

/* The loop looks at its sockets after each slice, so this is the most that a reply waits for. */
#define SLICE ((size_t)64 << 10)

static uint64_t unhashed(const struct sb_request *request)
{
	return sb_body_size(request) - request->hashed;
}

static bool has_checksum_header(const struct sb_request *request)
{
	return request->checksum.algorithm && sb_request_checksum_place(request) == SB_IN_HEADER;
}

void sb_hash_update(struct sb_request *request, const char *data, size_t size)
{
	if (sb_hash_is_signed(request))
		SHA256_Update(&request->hash, data, size);
	sb_checksum_update(&request->checksum, data, size);
}

static void hash_slice(struct sb_request *request)
{
	size_t size = sb_min(SLICE, unhashed(request));
	char slice[SLICE];

	sb_body_copy(request, request->hashed, slice, size);
	sb_hash_update(request, slice, size);
	request->hashed += size;
}

/* The shortest goes first, so that a small body never waits for a large one. */
static void enqueue(struct sb_request *request)
{
	struct sb_requests *queue = &request->client->hashing;
	struct sb_request *before = TAILQ_LAST(queue, sb_requests);

	while (before && unhashed(before) > unhashed(request))
		before = TAILQ_PREV(before, sb_requests, link);
	if (before)
		TAILQ_INSERT_AFTER(queue, before, request, link);
	else
		TAILQ_INSERT_HEAD(queue, request, link);
}

bool sb_hash_is_signed(const struct sb_request *request)
{
	const struct sb_client *client = request->client;

	return (client->job->signed_payload || sb_request_sends_manifest(request)) &&
	       !client->transport->signs && sb_body_size(request);
}

bool sb_hash_is_wanted(const struct sb_request *request)
{
	return sb_hash_is_signed(request) ||
	       (has_checksum_header(request) && sb_body_size(request));
}

bool sb_hash_begin(struct sb_request *request)
{
	SHA256_Init(&request->hash);
	request->hashed = 0;
	if (sb_transfer_is_streamed(request))
		return sb_hash_resume(request);
	if (unhashed(request) > SLICE) {
		enqueue(request);
		return false;
	}
	hash_slice(request);
	return true;
}

/* A file that can't be read fails the request when it is sent. */
bool sb_hash_resume(struct sb_request *request)
{
	if (unhashed(request) && !request->file_error)
		sb_transfer_hash(request);
	return !request->call.is_pending;
}

struct sb_request *sb_hash_advance(struct sb_client *client)
{
	struct sb_request *request = TAILQ_FIRST(&client->hashing);

	if (!request)
		return NULL;
	hash_slice(request);
	if (unhashed(request))
		return NULL;
	TAILQ_REMOVE(&client->hashing, request, link);
	return request;
}
