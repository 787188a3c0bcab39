#include <stdlib.h>

#include "s3/client.h"

/* libcurl hands over ragged pieces; whole pages, few enough to stay in cache, write fastest. */
#define WRITE_SIZE ((size_t)32 << 10)
#define HASH_STEP ((size_t)64 << 10)
/* A store may trickle blanks while it completes an upload, but not for ever. */
#define TRICKLE_TIMEOUTS 10

uint64_t sb_body_size(const struct sb_request *request)
{
	if (request->step == SB_STEP_COMPLETE)
		return request->operation->manifest.size;
	return request->step == SB_STEP_PUT || request->step == SB_STEP_PART ? request->length : 0;
}

/* The last bytes are held back from a file that changed, so the store never accepts them. */
static bool read_file(struct sb_request *request, uint64_t at, char *out, size_t size)
{
	const struct sb_file *file = &request->operation->file;

	sb_worker_waits(request->client->worker, sb_now());
	request->file_error = sb_file_read(file, request->offset + at, out, size);
	if (!request->file_error && at + size == request->length)
		request->file_error = sb_file_check_unchanged(file);
	sb_worker_waits(request->client->worker, 0);
	return !request->file_error;
}

static bool produce(struct sb_request *request, uint64_t at, char *out, size_t size)
{
	const struct sb_operation *operation = request->operation;

	if (request->step == SB_STEP_COMPLETE)
		memcpy(out, operation->manifest.data + at, size);
	else if (request->client->job->files)
		return read_file(request, at, out, size);
	else
		sb_content_fill(&operation->task.content, request->offset + at, out, size);
	return true;
}

/* A file that can't be read now fails the request when it is sent. */
void sb_body_hash(struct sb_request *request, char hex[SB_HASH_HEX_SIZE])
{
	uint64_t size = sb_body_size(request);
	char piece[HASH_STEP];
	SHA256_CTX hash;

	SHA256_Init(&hash);
	for (uint64_t at = 0; at < size; at += sizeof(piece)) {
		size_t step = sb_min(sizeof(piece), size - at);

		if (sb_run_is_hurried(request->client->worker->run) ||
		    !produce(request, at, piece, step))
			break;
		SHA256_Update(&hash, piece, step);
	}
	sb_hash_finish_hex(&hash, hex);
}

static size_t on_read(char *out, size_t one, size_t room, void *argument)
{
	struct sb_request *request = argument;
	size_t size = sb_min(one * room, sb_body_size(request) - request->moved);

	if (request->file_error || (size && !produce(request, request->moved, out, size)))
		return CURL_READFUNC_ABORT;
	request->moved += size;
	request->heard = request->client->now;
	return size;
}

static int on_seek(void *argument, curl_off_t offset, int origin)
{
	struct sb_request *request = argument;

	if (origin != SEEK_SET || offset < 0 || (uint64_t)offset > sb_body_size(request))
		return CURL_SEEKFUNC_FAIL;
	request->moved = offset;
	return CURL_SEEKFUNC_OK;
}

/* `moved` already counts what is pending. */
static bool flush(struct sb_request *request)
{
	uint64_t offset = request->offset + request->moved - request->pending_size;

	sb_worker_waits(request->client->worker, sb_now());
	request->file_error = sb_file_write(&request->operation->file, offset, request->pending,
					    request->pending_size);
	sb_worker_waits(request->client->worker, 0);
	request->pending_size = 0;
	return !request->file_error;
}

static bool save(struct sb_request *request, const char *data, size_t size)
{
	if (!request->pending && !(request->pending = malloc(WRITE_SIZE))) {
		request->file_error = -ENOMEM;
		return false;
	}
	for (size_t piece; size; data += piece, size -= piece) {
		piece = sb_min(size, WRITE_SIZE - request->pending_size);
		memcpy(request->pending + request->pending_size, data, piece);
		request->pending_size += piece;
		request->moved += piece;
		if ((request->pending_size == WRITE_SIZE || request->moved == request->length) &&
		    !flush(request))
			return false;
	}
	return true;
}

static bool consume(struct sb_request *request, const char *data, size_t size)
{
	const struct sb_s3_job *job = request->client->job;
	size_t wanted = sb_min(size, request->length - request->moved);

	request->heard = request->client->now;
	request->overran = wanted < size;
	if (job->files)
		return !request->overran && save(request, data, size);
	if (job->verify)
		sb_content_compare(&request->operation->task.content,
				   request->offset + request->moved, data, wanted,
				   &request->comparison);
	request->moved += wanted;
	return !request->overran;
}

static size_t on_write(char *data, size_t one, size_t count, void *argument)
{
	struct sb_request *request = argument;
	const struct sb_client *client = request->client;
	size_t size = one * count;

	if (!request->first_byte)
		request->first_byte = sb_now();
	if (request->step == SB_STEP_GET && sb_request_has_status_ok(request))
		return consume(request, data, size) ? size : 0;
	if (sb_since(request->first_byte, client->now) / TRICKLE_TIMEOUTS <
	    client->worker->run->plan.timeout)
		request->heard = client->now;
	sb_reply_read_xml(&request->reply, data, size);
	return size;
}

static size_t on_header(char *line, size_t one, size_t count, void *argument)
{
	struct sb_request *request = argument;

	if (!request->reply.status)
		request->heard = request->client->now;
	sb_reply_read_header(&request->reply, line, one * count);
	return one * count;
}

void sb_body_attach(struct sb_request *request)
{
	curl_easy_setopt(request->easy, CURLOPT_READFUNCTION, on_read);
	curl_easy_setopt(request->easy, CURLOPT_READDATA, request);
	curl_easy_setopt(request->easy, CURLOPT_SEEKFUNCTION, on_seek);
	curl_easy_setopt(request->easy, CURLOPT_SEEKDATA, request);
	curl_easy_setopt(request->easy, CURLOPT_WRITEFUNCTION, on_write);
	curl_easy_setopt(request->easy, CURLOPT_WRITEDATA, request);
	curl_easy_setopt(request->easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(request->easy, CURLOPT_HEADERDATA, request);
}
