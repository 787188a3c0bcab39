/*
 * libFuzzer's target for all that reads a server's reply. An input is two bytes, which choose the
 * kind of request and how the body is cut, then the head, a blank line and the body.
 */
#include <assert.h>
#include <stdlib.h>

#include "s3/client.h"

#define OBJECT_SIZE 100

/* In a block of its own size, so that a read past either end is caught. */
static void feed(void (*read)(struct sb_reply *, const char *, size_t), struct sb_reply *reply,
		 const char *data, size_t size)
{
	char *copy = malloc(size);

	read(reply, memcpy(copy, data, size), size);
	free(copy);
}

static void read_reply(struct sb_reply *reply, const char *at, const char *end, size_t cut)
{
	const char *newline;

	sb_reply_reset(reply);
	for (size_t size = 3; size > 2 && (newline = memchr(at, '\n', end - at)); at += size) {
		size = newline + 1 - at;
		feed(sb_reply_read_header, reply, at, size);
	}
	for (size_t size; at < end; at += size) {
		size = sb_min(cut, end - at);
		feed(sb_reply_read_xml, reply, at, size);
	}
}

static void check_is_one_line(const char *string, size_t capacity)
{
	assert(strnlen(string, capacity) < capacity);
	for (; *string; string++)
		assert((unsigned char)*string >= ' ');
}

static void check_strings(const struct sb_reply *reply)
{
	check_is_one_line(reply->etag, sizeof(reply->etag));
	check_is_one_line(reply->code, sizeof(reply->code));
	check_is_one_line(reply->message, sizeof(reply->message));
	check_is_one_line(reply->checksum, sizeof(reply->checksum));
	assert(reply->key_error_count <= SB_KEY_ERRORS);
	for (unsigned i = 0; i < reply->key_error_count; i++)
		check_is_one_line(reply->key_errors[i].code, SB_CODE_SIZE);
	assert(strnlen(reply->root, sizeof(reply->root)) < sizeof(reply->root));
	assert(strnlen(reply->token, sizeof(reply->token)) < sizeof(reply->token));
}

/* The id of an upload goes back to the server, and into the journal as one word. */
static void check_token_encodes(const char *token)
{
	struct sb_text text = { 0 };

	sb_text_add_encoded(&text, token, false);
	assert(!strpbrk(sb_text_string(&text), " \r\n&?#/"));
	sb_text_free(&text);
}

static void judge(const struct sb_reply *reply, unsigned char choice)
{
	static struct sb_run run;
	static struct sb_worker worker = { .run = &run };
	static struct sb_s3_job job;
	static struct sb_client client = { .worker = &worker, .job = &job };
	struct sb_operation operation = { .task = { .size = OBJECT_SIZE, .count = 3 } };
	struct sb_request request = { .client = &client, .operation = &operation, .reply = *reply };
	struct sb_fault fault;

	request.step = SB_STEP_GET + (choice & 15) % SB_STEP_CUSTOM;
	job.untimed = choice & 64;
	request.length = choice & 16 ? OBJECT_SIZE / 2 : OBJECT_SIZE;
	request.moved = request.step == SB_STEP_GET ? request.length : sb_body_size(&request);
	operation.task.detail = choice & 32 ? "\"etag\"" : NULL;
	if (sb_fault_find(&request, &fault)) {
		check_is_one_line(fault.kind, sizeof(fault.kind));
		check_is_one_line(fault.detail, sizeof(fault.detail));
	} else {
		assert(sb_request_has_status_ok(&request) && strcmp(reply->root, "Error") != 0);
	}
}

int LLVMFuzzerTestOneInput(const unsigned char *data, size_t size)
{
	const char *text = (const char *)data;
	struct sb_reply whole, cut;

	if (size < 2)
		return 0;
	read_reply(&whole, text + 2, text + size, size);
	read_reply(&cut, text + 2, text + size, (size_t)data[1] + 1);
	assert(memcmp(&whole, &cut, offsetof(struct sb_reply, token)) == 0);
	assert(strcmp(whole.token, cut.token) == 0 && strcmp(whole.marker, cut.marker) == 0);
	check_strings(&whole);
	check_token_encodes(whole.token);
	judge(&whole, data[0]);
	return 0;
}
