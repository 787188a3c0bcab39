/* What only untimed jobs need: the body of a batch delete, and replies passed on to Python. */
#include "s3/client.h"

/* After sigv4.h, which says how OpenSSL is to be included. */
#include <openssl/evp.h>
#include <openssl/md5.h>

static void add_element(struct sb_text *out, const char *open, const char *text, const char *close)
{
	sb_text_add(out, open);
	sb_text_add_escaped(out, text);
	sb_text_add(out, close);
}

/* MD5() still works where a FIPS policy keeps EVP from giving this digest. */
static void add_md5(struct sb_text *out, const struct sb_text *body)
{
	unsigned char digest[MD5_DIGEST_LENGTH], encoded[32];

	MD5((const unsigned char *)body->data, body->size, digest);
	sb_text_add_bytes(out, encoded, EVP_EncodeBlock(encoded, digest, sizeof(digest)));
}

/* Its token is the body's Content-MD5. Only a reply in full tells of new delete markers. */
bool sb_manage_write_batch(const struct sb_s3_job *job, struct sb_operation *operation)
{
	const uint64_t *offsets = job->name_offsets.data;
	uint64_t first = operation->task.content.index;
	struct sb_text *out = &operation->manifest;

	sb_text_clear(out);
	sb_text_add(out, "<Delete xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
	for (uint64_t index = first; index < sb_min(first + job->batch, job->objects); index++) {
		const char *key = (const char *)job->names.data + offsets[index];
		const char *version = sb_string_after(key);

		add_element(out, "<Object><Key>", key, "</Key>");
		if (*version)
			add_element(out, "<VersionId>", version, "</VersionId>");
		sb_text_add(out, "</Object>");
	}
	sb_text_add(out, *operation->task.detail ? "<Quiet>true</Quiet></Delete>" : "</Delete>");
	if (!out->failed)
		add_md5(&operation->token, out);
	return !out->failed && !operation->token.failed;
}

/* The status, and then the fault's kind and detail, the head and the body, after their sizes. */
void sb_manage_report(const struct sb_request *request, const struct sb_fault *fault)
{
	struct sb_client *client = request->client;
	const char *kind = fault ? fault->kind : "", *detail = fault ? fault->detail : "";
	uint64_t numbers[] = { request->reply.status, strlen(kind), strlen(detail),
			       request->head.size, request->body.size };
	struct sb_text *frame = &client->words;

	sb_text_clear(frame);
	sb_text_add_bytes(frame, numbers, sizeof(numbers));
	sb_text_add(frame, kind);
	sb_text_add(frame, detail);
	sb_text_add_bytes(frame, sb_text_string(&request->head), request->head.size);
	sb_text_add_bytes(frame, sb_text_string(&request->body), request->body.size);
	if (frame->failed || request->head.failed || request->body.failed)
		sb_run_fail(client->worker->run, "out of memory for a reply");
	else
		sb_run_emit(client->worker->run, frame->data, frame->size);
}
