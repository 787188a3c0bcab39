/* The body of a batch delete, and an untimed job's replies, which are passed on to Python. */
#include "s3/client.h"

static void add_element(struct sb_text *out, const char *open, const char *text, const char *close)
{
	sb_text_add(out, open);
	sb_text_add_escaped(out, text);
	sb_text_add(out, close);
}

/* Only a reply in full tells of each key that was deleted, and of new delete markers. */
static bool write_batch(struct sb_client *client, struct sb_operation *operation)
{
	struct sb_text *out = &operation->manifest, *key = &client->path;
	struct sb_task one = operation->task;
	bool has_versions = one.detail && *one.detail;

	sb_text_add(out, "<Delete xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
	for (uint64_t i = 0; i < operation->task.count; i++) {
		sb_task_aim(client->job, &one, operation->task.content.index + i, 0);
		sb_text_clear(key);
		sb_task_add_key(&one, key);
		add_element(out, "<Object><Key>", sb_text_string(key), "</Key>");
		if (one.detail && *one.detail)
			add_element(out, "<VersionId>", one.detail, "</VersionId>");
		sb_text_add(out, "</Object>");
	}
	sb_text_add(out, has_versions ? "<Quiet>true</Quiet></Delete>" : "</Delete>");
	return !out->failed && !key->failed;
}

bool sb_manage_write_manifest(struct sb_client *client, struct sb_operation *operation)
{
	sb_text_clear(&operation->manifest);
	if (operation->step == SB_STEP_DELETE_BATCH)
		return write_batch(client, operation);
	sb_text_add_bytes(&operation->manifest, client->job->body.data, client->job->body.size);
	return !operation->manifest.failed;
}

/*
 * The number of the request's name and the status. Then the sizes and the bytes of the fault's
 * kind, detail and remedy, and of the head and the body.
 */
void sb_manage_report(const struct sb_request *request, const struct sb_fault *fault)
{
	struct sb_client *client = request->client;
	const char *kind = fault ? fault->kind : "", *detail = fault ? fault->detail : "";
	const char *remedy = fault ? fault->remedy : "";
	uint64_t numbers[] = { request->operation->task.content.index,
			       request->reply.status,
			       strlen(kind),
			       strlen(detail),
			       strlen(remedy),
			       request->head.size,
			       request->body.size };
	struct sb_text *frame = &client->words;

	sb_text_clear(frame);
	sb_text_add_bytes(frame, numbers, sizeof(numbers));
	sb_text_add(frame, kind);
	sb_text_add(frame, detail);
	sb_text_add(frame, remedy);
	sb_text_add_bytes(frame, sb_text_string(&request->head), request->head.size);
	sb_text_add_bytes(frame, sb_text_string(&request->body), request->body.size);
	if (frame->failed || request->head.failed || request->body.failed)
		sb_run_fail(client->worker->run, "out of memory for a reply");
	else
		sb_run_emit(client->worker->run, frame->data, frame->size);
}
