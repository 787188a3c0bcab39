#include "s3/client.h"

#define LARGEST_HEAD ((uint64_t)256 << 10)
#define LARGEST_XML ((uint64_t)1 << 20)
#define LARGEST_PAGE ((uint64_t)16 << 20)

uint64_t sb_body_size(const struct sb_request *request)
{
	if (request->step == SB_STEP_COMPLETE)
		return request->operation->manifest.size;
	return request->step == SB_STEP_PUT || request->step == SB_STEP_PART ? request->length : 0;
}

void sb_body_copy(const struct sb_request *request, uint64_t at, char *out, size_t size)
{
	const struct sb_operation *operation = request->operation;

	if (request->step == SB_STEP_COMPLETE)
		memcpy(out, operation->manifest.data + at, size);
	else if (request->client->job->files)
		memcpy(out, operation->contents.data + request->offset + at, size);
	else
		sb_content_fill(&operation->task.content, request->offset + at, out, size);
}

static size_t on_read(char *out, size_t one, size_t room, void *argument)
{
	struct sb_request *request = argument;
	size_t size = sb_min(one * room, sb_body_size(request) - request->moved);

	if (request->file_error)
		return CURL_READFUNC_ABORT;
	if (!size)
		return 0;
	if (sb_transfer_is_streamed(request))
		size = sb_transfer_read(request, out, size);
	else
		sb_body_copy(request, request->moved, out, size);
	if (request->file_error)
		return CURL_READFUNC_ABORT;
	if (!size) {
		request->is_paused = true;
		return CURL_READFUNC_PAUSE;
	}
	request->moved += size;
	sb_request_credit(request, size);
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

/* This and the next two return what libcurl's write callback does. */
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
		return 0;
	request->is_paused = true;
	return CURL_WRITEFUNC_PAUSE;
}

static size_t read_object(struct sb_request *request, const char *data, size_t size)
{
	const struct sb_s3_job *job = request->client->job;
	size_t wanted = sb_min(size, request->length - request->moved);

	sb_request_credit(request, size);
	request->overran = wanted < size;
	if (job->files)
		return request->overran ? 0 : save(request, data, size);
	if (job->verify)
		sb_content_compare(&request->operation->task.content,
				   request->offset + request->moved, data, wanted,
				   &request->comparison);
	request->moved += wanted;
	return wanted;
}

static size_t read_xml(struct sb_request *request, const char *data, size_t size)
{
	const struct sb_client *client = request->client;
	bool succeeds = sb_request_has_status_ok(request);
	bool is_page = succeeds && request->step == SB_STEP_LIST;

	if (!request->xml_size)
		request->body_began = client->awake;
	request->xml_size += size;
	if (request->xml_size > (is_page ? LARGEST_PAGE : LARGEST_XML)) {
		request->too_long = is_page ? "a page of the listing is over 16 MiB"
					    : "the reply's body is over 1 MiB";
		return 0;
	}
	if ((client->awake - request->body_began) / SB_LONGEST_TIMEOUTS >=
	    client->worker->run->plan.timeout)
		sb_request_credit(request, 0);
	else if (succeeds && request->step == SB_STEP_COMPLETE)
		sb_request_restart_timeout(request);
	else
		sb_request_credit(request, size);
	sb_reply_read_xml(&request->reply, data, size);
	return size;
}

static size_t on_write(char *data, size_t one, size_t count, void *argument)
{
	struct sb_request *request = argument;

	if (!count)
		return 0;
	if (!request->first_byte)
		request->first_byte = sb_now();
	if (request->step == SB_STEP_GET && sb_request_has_status_ok(request))
		return read_object(request, data, one * count);
	return read_xml(request, data, one * count);
}

/* Interim replies and trailers come here too, and share the limit. */
static size_t on_header(char *line, size_t one, size_t count, void *argument)
{
	struct sb_request *request = argument;
	size_t size = one * count;

	if (!request->head_size)
		sb_request_restart_timeout(request);
	sb_request_credit(request, size);
	request->head_size += size;
	if (request->head_size > LARGEST_HEAD) {
		request->too_long = "the reply's headers are over 256 KiB";
		return 0;
	}
	sb_reply_read_header(&request->reply, line, size);
	return size;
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
