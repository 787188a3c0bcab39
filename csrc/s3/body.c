#include "s3/client.h"

#define LARGEST_HEAD ((uint64_t)256 << 10)
#define LARGEST_XML ((uint64_t)1 << 20)
#define LARGEST_PAGE ((uint64_t)16 << 20)

uint64_t sb_body_size(const struct sb_request *request)
{
	if (sb_request_sends_manifest(request))
		return request->operation->manifest.size;
	return sb_request_sends_object(request) ? request->length : 0;
}

void sb_body_copy(const struct sb_request *request, uint64_t at, char *out, size_t size)
{
	const struct sb_operation *operation = request->operation;

	if (sb_request_sends_manifest(request))
		memcpy(out, operation->manifest.data + at, size);
	else if (request->client->job->files)
		memcpy(out, operation->contents.data + request->offset + at, size);
	else
		sb_content_fill(&operation->task.content, request->offset + at, out, size);
}

size_t sb_body_read(struct sb_request *request, char *out, size_t room)
{
	size_t size = sb_min(room, sb_body_size(request) - request->moved);

	if (request->file_error)
		return SB_REFUSED;
	if (!size)
		return 0;
	if (sb_transfer_is_streamed(request))
		size = sb_transfer_read(request, out, size);
	else
		sb_body_copy(request, request->moved, out, size);
	if (request->file_error)
		return SB_REFUSED;
	if (!size) {
		request->is_paused = true;
		return SB_PAUSED;
	}
	request->moved += size;
	sb_request_credit(request, size);
	return size;
}

static size_t save(struct sb_request *request, const char *data, size_t size)
{
	if (!sb_transfer_is_streamed(request)) {
		memcpy(request->operation->contents.data + request->offset + request->moved, data,
		       size);
		request->moved += size;
		return size;
	}
	if (!request->file_error && sb_transfer_write(request, data, size))
		return size;
	if (request->file_error)
		return SB_REFUSED;
	request->is_paused = true;
	return SB_PAUSED;
}

static size_t read_object(struct sb_request *request, const char *data, size_t size)
{
	const struct sb_s3_job *job = request->client->job;
	size_t wanted = sb_min(size, request->length - request->moved);

	sb_request_credit(request, size);
	request->overran = wanted < size;
	if (job->files)
		return request->overran ? SB_REFUSED : save(request, data, size);
	if (job->verify)
		sb_content_compare(&request->operation->task.content,
				   request->offset + request->moved, data, wanted,
				   &request->comparison);
	request->moved += wanted;
	return request->overran ? SB_REFUSED : size;
}

static bool is_page(const struct sb_request *request)
{
	return sb_request_has_status_ok(request) &&
	       (request->step == SB_STEP_LIST || request->step >= SB_STEP_DELETE_BATCH);
}

static bool may_be_xml_size(struct sb_request *request, uint64_t size)
{
	if (size > (is_page(request) ? LARGEST_PAGE : LARGEST_XML))
		request->too_long = is_page(request) ? "a page of the listing is over 16 MiB"
						     : "the reply's body is over 1 MiB";
	return !request->too_long;
}

static size_t read_xml(struct sb_request *request, const char *data, size_t size)
{
	const struct sb_client *client = request->client;
	bool succeeds = sb_request_has_status_ok(request);

	if (!request->xml_size)
		request->body_began = client->awake;
	request->xml_size += size;
	if (!may_be_xml_size(request, request->xml_size))
		return SB_REFUSED;
	if ((client->awake - request->body_began) / SB_LONGEST_TIMEOUTS >=
	    client->worker->run->plan.timeout)
		sb_request_credit(request, 0);
	else if (succeeds && request->step == SB_STEP_COMPLETE)
		sb_request_restart_timeout(request);
	else
		sb_request_credit(request, size);
	if (client->job->untimed)
		sb_text_add_bytes(&request->body, data, size);
	sb_reply_read_xml(&request->reply, data, size);
	return size;
}

size_t sb_body_write(struct sb_request *request, const char *data, size_t size)
{
	if (!request->first_byte)
		request->first_byte = sb_now();
	if (request->step != SB_STEP_GET || !sb_request_has_status_ok(request))
		return read_xml(request, data, size);
	if (!request->moved && sb_request_asks_for_checksum(request))
		sb_checksum_init(&request->checksum, sb_reply_object_checksum(&request->reply));
	size = read_object(request, data, size);
	if (size < SB_PAUSED)
		sb_checksum_update(&request->checksum, data, size);
	return size;
}

/* Interim replies and trailers come here too, and share the limit. */
bool sb_body_write_header(struct sb_request *request, const char *line, size_t size)
{
	if (!request->head_size)
		sb_request_restart_timeout(request);
	sb_request_credit(request, size);
	request->head_size += size;
	if (request->head_size > LARGEST_HEAD) {
		request->too_long = "the reply's headers are over 256 KiB";
		return false;
	}
	if (request->client->job->untimed)
		sb_text_add_bytes(&request->head, line, size);
	sb_reply_read_header(&request->reply, line, size);
	return !is_page(request) || request->reply.length == SB_UNKNOWN ||
	       may_be_xml_size(request, request->reply.length);
}
