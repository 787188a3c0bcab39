#include <stdlib.h>

#include "s3/client.h"

/* Large enough to repay the hand-off to another thread, and small enough to stay in cache. */
#define CHUNK ((size_t)512 << 10)

_Static_assert(CHUNK >= CURL_MAX_WRITE_SIZE, "a piece from libcurl spans two chunks at most");

/* Such a file is read or written in one call, and its body is the operation's `contents`. */
static bool is_small(const struct sb_operation *operation)
{
	return operation->task.size <= CHUNK;
}

static int reserve(struct sb_chunk *chunk, size_t size)
{
	if (size > chunk->capacity) {
		free(chunk->data);
		chunk->data = malloc(size);
		chunk->capacity = chunk->data ? size : 0;
	}
	return size <= chunk->capacity ? 0 : -ENOMEM;
}

static void submit(struct sb_client *client, struct sb_call *call, int (*run)(struct sb_call *))
{
	char reason[128];
	int error;

	call->run = run;
	call->submitted = client->awake;
	if ((error = sb_pool_submit(&client->pool, call)))
		sb_run_fail(client->worker->run,
			    "can't start a thread for file I/O: %s; raise `ulimit -u`",
			    strerror_r(-error, reason, sizeof(reason)));
}

static void submit_for_request(struct sb_request *request, int (*run)(struct sb_call *))
{
	request->call.request = request;
	request->call.operation = request->operation;
	submit(request->client, &request->call, run);
}

static void submit_for_operation(struct sb_client *client, struct sb_operation *operation,
				 int (*run)(struct sb_call *))
{
	operation->call.operation = operation;
	submit(client, &operation->call, run);
}

/* The functions that take a call run on the pool's threads. */

static int open_source(struct sb_call *call)
{
	struct sb_operation *operation = call->operation;
	int error =
		sb_file_open_source(&operation->file, operation->task.path, operation->task.size);

	if (!error)
		sb_file_probe_cache(&operation->file);
	return error;
}

static int load_small(struct sb_call *call)
{
	const struct sb_task *task = &call->operation->task;
	struct sb_file *file = &call->operation->file;
	int error = sb_file_open_source(file, task->path, task->size);

	if (!error)
		error = sb_file_read(file, 0, call->operation->contents.data, task->size);
	if (!error)
		error = sb_file_check_unchanged(file);
	sb_file_close(file);
	return error;
}

static int open_destination(struct sb_call *call)
{
	struct sb_operation *operation = call->operation;

	return sb_file_open_temporary(&operation->file, operation->task.path, operation->task.size);
}

static int close_file(struct sb_call *call)
{
	sb_file_close(&call->operation->file);
	return 0;
}

static int publish(struct sb_call *call)
{
	int error = sb_file_publish(&call->operation->file, call->operation->task.path);

	close_file(call);
	return error;
}

static int save_small(struct sb_call *call)
{
	struct sb_operation *operation = call->operation;
	int error = open_destination(call);

	if (!error)
		error = sb_file_write(&operation->file, 0, operation->contents.data,
				      operation->task.size);
	if (!error)
		return publish(call);
	close_file(call);
	return error;
}

/* The last bytes are held back from a file that changed, so the store never accepts them. */
static int check_if_last(const struct sb_request *request, uint64_t end)
{
	return end == request->length ? sb_file_check_unchanged(&request->operation->file) : 0;
}

static int read_chunk(struct sb_call *call)
{
	const struct sb_request *request = call->request;
	const struct sb_chunk *chunk = &request->chunk;
	int error = sb_file_read(&call->operation->file, request->offset + chunk->offset,
				 chunk->data, chunk->size);

	return error ? error : check_if_last(request, chunk->offset + chunk->size);
}

static int hash_chunk(struct sb_call *call)
{
	struct sb_request *request = call->request;
	int error = read_chunk(call);

	if (!error)
		sb_hash_update(request, request->chunk.data, request->chunk.size);
	return error;
}

static int write_chunk(struct sb_call *call)
{
	const struct sb_chunk *chunk = &call->request->chunk;

	return sb_file_write(&call->operation->file, call->request->offset + chunk->offset,
			     chunk->data, chunk->size);
}

int sb_transfer_open(struct sb_client *client, struct sb_operation *operation)
{
	bool uploads = operation->task.verb == SB_PUT;

	if (!is_small(operation)) {
		submit_for_operation(client, operation, uploads ? open_source : open_destination);
		return 0;
	}
	if (reserve(&operation->contents, operation->task.size))
		return -ENOMEM;
	if (uploads)
		submit_for_operation(client, operation, load_small);
	return 0;
}

void sb_transfer_close(struct sb_client *client, struct sb_operation *operation)
{
	if (operation->task.verb == SB_GET && !operation->failed)
		submit_for_operation(client, operation, is_small(operation) ? save_small : publish);
	else if (operation->file.is_open)
		submit_for_operation(client, operation, close_file);
}

bool sb_transfer_is_streamed(const struct sb_request *request)
{
	return request->client->job->files && request->step != SB_STEP_COMPLETE &&
	       !is_small(request->operation);
}

static void begin_read(struct sb_request *request, uint64_t at, int (*run)(struct sb_call *))
{
	struct sb_chunk *chunk = &request->chunk;

	if ((request->file_error = reserve(chunk, CHUNK)))
		return;
	chunk->offset = at;
	chunk->size = sb_min(CHUNK, request->length - at);
	submit_for_request(request, run);
}

void sb_transfer_hash(struct sb_request *request)
{
	begin_read(request, request->hashed, hash_chunk);
	request->hashed += request->chunk.size;
}

/* A chunk is used once, so that a body which is sent again is checked again. */
static size_t take_from_chunk(struct sb_request *request, char *out, size_t size)
{
	struct sb_chunk *chunk = &request->chunk;
	size_t used = request->moved - chunk->offset;

	size = sb_min(size, chunk->size - used);
	memcpy(out, chunk->data + used, size);
	if (used + size == chunk->size)
		chunk->size = 0;
	return size;
}

size_t sb_transfer_read(struct sb_request *request, char *out, size_t size)
{
	const struct sb_chunk *chunk = &request->chunk;
	uint64_t at = request->moved;

	if (request->call.is_pending)
		return 0;
	if (at >= chunk->offset && at < chunk->offset + chunk->size)
		return take_from_chunk(request, out, size);
	size = sb_file_read_cached(&request->operation->file, request->offset + at, out, size);
	if (size)
		request->file_error = check_if_last(request, at + size);
	else
		begin_read(request, at, read_chunk);
	return size;
}

void sb_transfer_flush(struct sb_request *request)
{
	struct sb_chunk full = request->gathered;

	if (request->call.is_pending || request->file_error || !full.size)
		return;
	request->gathered = request->chunk;
	request->gathered.size = 0;
	request->chunk = full;
	submit_for_request(request, write_chunk);
}

/* Memory never keeps a writer waiting, so it needs neither a copy nor another thread. */
static bool write_at_once(struct sb_request *request, const char *data, size_t size)
{
	request->file_error = sb_file_write(&request->operation->file,
					    request->offset + request->moved, data, size);
	request->moved += request->file_error ? 0 : size;
	return !request->file_error;
}

bool sb_transfer_write(struct sb_request *request, const char *data, size_t size)
{
	struct sb_chunk *gathered = &request->gathered;

	if (request->operation->file.cache == SB_CACHE_MEMORY)
		return write_at_once(request, data, size);
	if (request->call.is_pending && gathered->size + size > CHUNK)
		return false;
	for (size_t piece; size; data += piece, size -= piece) {
		if (gathered->size == CHUNK)
			sb_transfer_flush(request);
		if ((request->file_error = reserve(gathered, CHUNK)))
			return false;
		if (!gathered->size)
			gathered->offset = request->moved;
		piece = sb_min(size, CHUNK - gathered->size);
		memcpy(gathered->data + gathered->size, data, piece);
		gathered->size += piece;
		request->moved += piece;
	}
	return true;
}
