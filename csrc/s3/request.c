#include <stdlib.h>

#include "s3/client.h"

static const char *const methods[] = {
	[SB_STEP_CONNECT] = "HEAD", [SB_STEP_GET] = "GET",	     [SB_STEP_PUT] = "PUT",
	[SB_STEP_HEAD] = "HEAD",    [SB_STEP_LIST] = "GET",	     [SB_STEP_DELETE] = "DELETE",
	[SB_STEP_CREATE] = "POST",  [SB_STEP_PART] = "PUT",	     [SB_STEP_COMPLETE] = "POST",
	[SB_STEP_ABORT] = "DELETE", [SB_STEP_DELETE_BATCH] = "POST",
};

void sb_request_init(struct sb_request *request, struct sb_client *client, uint64_t number)
{
	const char *next = client->job->endpoints.data;

	request->client = client;
	request->endpoint = number % client->job->endpoint_count;
	for (unsigned i = 0; i <= request->endpoint; i++) {
		request->url = next;
		request->host = sb_string_after(request->url);
		request->bucket_path = sb_string_after(request->host);
		next = sb_string_after(request->bucket_path);
	}
}

void sb_request_free(struct sb_request *request)
{
	sb_text_free(&request->head);
	sb_text_free(&request->body);
	free(request->chunk.data);
	free(request->gathered.data);
}

static bool is_for_bucket(const struct sb_request *request)
{
	if (request->step == SB_STEP_CUSTOM)
		return !*request->operation->task.key;
	return request->step == SB_STEP_CONNECT || request->step == SB_STEP_LIST ||
	       request->step == SB_STEP_DELETE_BATCH;
}

static const char *path_of(const struct sb_request *request)
{
	struct sb_text *path = &request->client->path;

	sb_text_clear(path);
	sb_text_add(path, request->bucket_path);
	if (!is_for_bucket(request)) {
		sb_text_add(path, "/");
		sb_task_add_key(&request->operation->task, path);
	}
	return path->size ? path->data : "/";
}

static const char *spell(struct sb_text *scratch, uint64_t number)
{
	sb_text_clear(scratch);
	sb_text_add_number(scratch, number, 1);
	return sb_text_string(scratch);
}

static const char *spell_range(const struct sb_request *request)
{
	struct sb_text *words = &request->client->words;

	sb_text_clear(words);
	sb_text_add(words, "bytes=");
	sb_text_add_number(words, request->offset, 1);
	sb_text_add(words, "-");
	sb_text_add_number(words, request->offset + request->length - 1, 1);
	return sb_text_string(words);
}

static void add_listing_query(const struct sb_request *request, struct sb_pairs *query)
{
	static const struct listing_names {
		const char *selector, *value, *token, *marker, *page_size;
	} names[] = {
		[SB_OBJECTS] = { "list-type", "2", "continuation-token", NULL, "max-keys" },
		[SB_VERSIONS] = { "versions", "", "key-marker", "version-id-marker", "max-keys" },
		[SB_UPLOADS] = { "uploads", "", "key-marker", "upload-id-marker", "max-uploads" },
	};
	const struct sb_operation *operation = request->operation;
	const struct sb_s3_job *job = request->client->job;
	const struct listing_names *name = &names[job->listing];
	struct sb_text *prefix = &request->client->more_words;

	sb_pairs_add(query, name->selector, name->value);
	if (operation->token.size)
		sb_pairs_add(query, name->token, operation->token.data);
	if (operation->marker.size && name->marker)
		sb_pairs_add(query, name->marker, operation->marker.data);
	/* Not every store says so when it encodes the keys of uploads. */
	if (job->listing != SB_UPLOADS)
		sb_pairs_add(query, "encoding-type", "url");
	sb_pairs_add(query, name->page_size, spell(&request->client->words, job->page_size));
	sb_text_clear(prefix);
	sb_task_add_prefix(&operation->task, prefix);
	sb_pairs_add(query, "prefix", sb_text_string(prefix));
}

static void add_custom_query(const struct sb_request *request, struct sb_pairs *query)
{
	const struct sb_s3_job *job = request->client->job;
	const char *name = job->query.data, *end = name + job->query.size;

	if (job->parameter.size)
		sb_pairs_add(query, job->parameter.data, request->operation->task.detail);
	while (name < end) {
		const char *value = sb_string_after(name);

		sb_pairs_add(query, name, value);
		name = sb_string_after(value);
	}
}

static void add_query(const struct sb_request *request, struct sb_pairs *query)
{
	const struct sb_operation *operation = request->operation;

	switch (request->step) {
	case SB_STEP_LIST:
		add_listing_query(request, query);
		break;
	case SB_STEP_CUSTOM:
		add_custom_query(request, query);
		break;
	case SB_STEP_DELETE_BATCH:
		sb_pairs_add(query, "delete", "");
		break;
	case SB_STEP_CREATE:
		sb_pairs_add(query, "uploads", "");
		break;
	case SB_STEP_PART:
		sb_pairs_add(query, "partNumber",
			     spell(&request->client->words, request->part + 1));
		/* fall through */
	case SB_STEP_COMPLETE:
	case SB_STEP_ABORT:
		sb_pairs_add(query, "uploadId", sb_text_string(&operation->token));
		break;
	default:
		break;
	}
}

static enum sb_scope scope_of(enum sb_step step)
{
	/* A custom request's job has only the headers that are meant for it. */
	if (step == SB_STEP_PUT || step == SB_STEP_CREATE || step == SB_STEP_CUSTOM)
		return SB_NEW_OBJECT;
	if (step == SB_STEP_GET || step == SB_STEP_HEAD || step == SB_STEP_PART ||
	    step == SB_STEP_COMPLETE)
		return SB_OBJECT_DATA;
	return SB_ANY_REQUEST;
}

static void add_job_headers(const struct sb_request *request, struct sb_pairs *headers)
{
	const struct sb_bytes *all = &request->client->job->headers;
	const char *scope = all->data, *end = scope + all->size;

	while (scope < end) {
		const char *name = sb_string_after(scope), *value = sb_string_after(name);

		if (*scope <= (char)scope_of(request->step))
			sb_pairs_add(headers, name, value);
		scope = sb_string_after(value);
	}
}

static void add_checksum(const struct sb_request *request, struct sb_pairs *headers)
{
	enum sb_algorithm algorithm = request->checksum.algorithm;
	const struct sb_algorithm_names *names = &sb_algorithms[algorithm];

	if (algorithm != SB_MD5)
		sb_pairs_add(headers, "x-amz-sdk-checksum-algorithm", names->name);
	if (sb_request_checksum_place(request) == SB_IN_HEADER)
		sb_pairs_add(headers, names->header,
			     sb_checksum_encode(&request->checksum, request->client->encoded));
	if (!sb_request_has_trailer(request))
		return;
	sb_pairs_add(headers, "content-encoding", "aws-chunked");
	sb_pairs_add(headers, "x-amz-decoded-content-length",
		     spell(&request->client->more_words, request->length));
	sb_pairs_add(headers, "x-amz-trailer", names->header);
}

static void announce_checksum(enum sb_algorithm algorithm, struct sb_pairs *headers)
{
	if (algorithm && algorithm != SB_MD5)
		sb_pairs_add(headers, "x-amz-checksum-algorithm", sb_algorithms[algorithm].name);
	/* It has no composite form, and not every store knows that by itself. */
	if (algorithm == SB_CRC64NVME)
		sb_pairs_add(headers, "x-amz-checksum-type", "FULL_OBJECT");
}

static void add_headers(const struct sb_request *request, struct sb_pairs *headers)
{
	const char *detail = request->operation->task.detail;
	enum sb_step step = request->step;

	if (detail && *detail && (step == SB_STEP_PUT || step == SB_STEP_CREATE))
		sb_pairs_add(headers, "content-type", detail);
	if (detail && *detail && step == SB_STEP_GET)
		sb_pairs_add(headers, "if-match", detail);
	if (sb_request_is_ranged(request))
		sb_pairs_add(headers, "range", spell_range(request));
	if (request->checksum.algorithm)
		add_checksum(request, headers);
	if (step == SB_STEP_CREATE)
		announce_checksum(request->client->checksum, headers);
	if (sb_request_asks_for_checksum(request))
		sb_pairs_add(headers, "x-amz-checksum-mode", "ENABLED");
}

bool sb_request_describe(const struct sb_request *request, struct sb_message *message)
{
	const struct sb_client *client = request->client;

	message->method =
		request->step == SB_STEP_CUSTOM ? client->job->method.data : methods[request->step];
	message->path = path_of(request);
	message->query.count = message->headers.count = 0;
	add_query(request, &message->query);
	if (request->step != SB_STEP_CONNECT)
		add_headers(request, &message->headers);
	add_job_headers(request, &message->headers);
	return !client->path.failed && !client->words.failed && !client->more_words.failed;
}

static enum sb_algorithm checksum_to_send(const struct sb_request *request)
{
	/* Stores from before 2025 take no other checksum of a batch. */
	if (request->step == SB_STEP_DELETE_BATCH)
		return request->client->transport->signs ? SB_NO_CHECKSUM : SB_MD5;
	return sb_request_sends_object(request) ? request->client->checksum : SB_NO_CHECKSUM;
}

void sb_request_reset(struct sb_request *request)
{
	request->moved = request->first_byte = request->head_size = request->xml_size = 0;
	request->sends = request->file_error = 0;
	request->overran = request->is_paused = false;
	request->too_long = NULL;
	request->comparison = (struct sb_comparison){ 0 };
	request->error[0] = '\0';
	sb_text_clear(&request->head);
	sb_text_clear(&request->body);
	sb_checksum_init(&request->checksum, checksum_to_send(request));
	sb_reply_reset(&request->reply);
}
