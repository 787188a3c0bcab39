#include <stdlib.h>

#include "s3/client.h"

static const enum sb_step first_steps[] = { SB_STEP_GET, SB_STEP_PUT, SB_STEP_HEAD, SB_STEP_LIST,
					    SB_STEP_DELETE };

static uint64_t count_parts(const struct sb_s3_job *job, const struct sb_task *task)
{
	return job->part_size && task->length ? (task->length - 1) / job->part_size + 1 : 1;
}

/* An operation that is under way goes before any other, so that none waits half done. */
static void go_on(struct sb_client *client, struct sb_operation *operation, enum sb_step step,
		  uint64_t parts)
{
	operation->step = step;
	operation->parts = parts;
	operation->sent = 0;
	operation->is_ready = true;
	if (parts == 1)
		TAILQ_INSERT_HEAD(&client->ready, operation, link);
	else
		TAILQ_INSERT_TAIL(&client->ready, operation, link);
}

static void unready(struct sb_client *client, struct sb_operation *operation)
{
	if (operation->is_ready)
		TAILQ_REMOVE(&client->ready, operation, link);
	operation->is_ready = false;
}

/* Counts the operation's first fault. */
static void fail(struct sb_client *client, struct sb_operation *operation,
		 const struct sb_fault *fault)
{
	if (operation->failed)
		return;
	operation->failed = true;
	unready(client, operation);
	if (!client->job->untimed)
		sb_count_errors(client, operation, fault, operation->task.count);
}

static void check_file(struct sb_client *client, struct sb_operation *operation, int error)
{
	struct sb_fault fault;

	if (error) {
		sb_fault_of_file(&operation->task, error, &fault);
		fail(client, operation, &fault);
	}
}

static void finish(struct sb_client *client, struct sb_operation *operation)
{
	for (uint64_t i = 0; !operation->failed && i < operation->task.count; i++)
		sb_count_success(client, operation);
	sb_picker_settle(&client->picker, &operation->task, !operation->failed, client->now);
	if (client->supply == SB_PICK_LATER)
		client->supply = SB_PICKED;
	TAILQ_INSERT_HEAD(&client->spare, operation, link);
}

static void end(struct sb_client *client, struct sb_operation *operation)
{
	operation->is_closing = true;
	if (client->job->files)
		sb_transfer_close(client, operation);
	if (!operation->call.is_pending)
		finish(client, operation);
}

static void start(struct sb_client *client, struct sb_operation *operation)
{
	uint64_t parts = count_parts(client->job, &operation->task);
	bool is_custom = client->job->method.size;

	if (operation->failed) {
		end(client, operation);
	} else if (operation->task.verb == SB_PUT && parts > 1) {
		client->promised += parts - 1;
		go_on(client, operation, SB_STEP_CREATE, 1);
	} else if (is_custom || (operation->task.verb == SB_DELETE && client->job->batch)) {
		go_on(client, operation, is_custom ? SB_STEP_CUSTOM : SB_STEP_DELETE_BATCH, 1);
		if (!sb_manage_write_manifest(client, operation))
			sb_run_fail(client->worker->run, "out of memory; lower `concurrency`");
	} else {
		go_on(client, operation, first_steps[operation->task.verb], parts);
	}
}

void sb_operation_begin(struct sb_client *client, struct sb_operation *operation, uint64_t due)
{
	TAILQ_REMOVE(&client->spare, operation, link);
	operation->due = due;
	operation->began = client->now;
	operation->list_began = operation->last_key = client->awake;
	operation->first_byte = operation->keys = operation->pages = 0;
	operation->failed = operation->is_closing = false;
	sb_text_clear(&operation->token);
	sb_text_clear(&operation->marker);
	if (client->job->files)
		check_file(client, operation, sb_transfer_open(client, operation));
	if (operation->call.is_pending)
		client->promised += count_parts(client->job, &operation->task);
	else
		start(client, operation);
}

void sb_operation_resume(struct sb_client *client, struct sb_operation *operation)
{
	check_file(client, operation, operation->call.result);
	if (operation->is_closing) {
		finish(client, operation);
	} else {
		client->promised -= count_parts(client->job, &operation->task);
		start(client, operation);
	}
}

void sb_operation_assign(struct sb_client *client, struct sb_request *request)
{
	struct sb_operation *operation = TAILQ_FIRST(&client->ready);
	const struct sb_task *task = &operation->task;
	uint64_t stride = operation->parts > 1 ? client->job->part_size : task->length;

	request->operation = operation;
	request->step = operation->step;
	request->part = operation->sent++;
	request->offset = task->offset + request->part * stride;
	request->length = sb_min(stride, task->length - request->part * stride);
	operation->in_flight++;
	if (operation->sent == operation->parts)
		unready(client, operation);
}

/* Tells Python "EVENT KEY VALUE", for the journal: what is left behind is billed. */
static void announce(const struct sb_request *request, const char *event, const char *value)
{
	struct sb_client *client = request->client;
	struct sb_text *line = &client->words;

	sb_text_clear(&client->path);
	sb_task_add_key(&request->operation->task, &client->path);
	sb_text_clear(line);
	sb_text_add(line, event);
	sb_text_add_encoded(line, sb_text_string(&client->path), true);
	sb_text_add(line, " ");
	sb_text_add_encoded(line, value, false);
	sb_text_add(line, "\n");
	if (!line->failed)
		sb_run_emit(client->worker->run, line->data, line->size);
}

static bool reserve_receipts(struct sb_operation *operation, uint64_t parts)
{
	if (parts > operation->receipt_capacity) {
		free(operation->receipts);
		operation->receipts = malloc(parts * sizeof(*operation->receipts));
		operation->receipt_capacity = operation->receipts ? parts : 0;
	}
	return operation->receipts;
}

/* As boto3 does, it keeps the checksum that the store repeats, and so none if the store has none.
 */
static void keep_receipt(const struct sb_request *request)
{
	struct sb_receipt *receipt = &request->operation->receipts[request->part];
	const struct sb_reply *reply = &request->reply;

	memcpy(receipt->etag, reply->etag, sizeof(receipt->etag));
	memcpy(receipt->checksum, reply->checksum, sizeof(receipt->checksum));
	if (!reply->algorithm || reply->algorithm != request->checksum.algorithm)
		receipt->checksum[0] = '\0';
}

static void add_part_checksum(struct sb_text *out, enum sb_algorithm algorithm, const char *value)
{
	sb_text_add(out, "<Checksum");
	sb_text_add(out, sb_algorithms[algorithm].name);
	sb_text_add(out, ">");
	sb_text_add_escaped(out, value);
	sb_text_add(out, "</Checksum");
	sb_text_add(out, sb_algorithms[algorithm].name);
	sb_text_add(out, ">");
}

static bool write_manifest(struct sb_operation *operation, enum sb_algorithm algorithm)
{
	struct sb_text *out = &operation->manifest;

	sb_text_clear(out);
	sb_text_add(out,
		    "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
	for (uint64_t part = 0; part < operation->parts; part++) {
		const struct sb_receipt *receipt = &operation->receipts[part];

		sb_text_add(out, "<Part><PartNumber>");
		sb_text_add_number(out, part + 1, 1);
		sb_text_add(out, "</PartNumber><ETag>");
		sb_text_add_escaped(out, receipt->etag);
		sb_text_add(out, "</ETag>");
		if (receipt->checksum[0])
			add_part_checksum(out, algorithm, receipt->checksum);
		sb_text_add(out, "</Part>");
	}
	sb_text_add(out, "</CompleteMultipartUpload>");
	return !out->failed;
}

static void keep_token(struct sb_operation *operation, const struct sb_reply *reply)
{
	sb_text_clear(&operation->token);
	sb_text_add(&operation->token, reply->token);
	sb_text_clear(&operation->marker);
	sb_text_add(&operation->marker, reply->marker);
}

void sb_operation_note_upload(const struct sb_request *request)
{
	if (request->step == SB_STEP_CREATE) {
		keep_token(request->operation, &request->reply);
		announce(request, "began ", request->reply.token);
	} else if (request->step == SB_STEP_COMPLETE || request->step == SB_STEP_ABORT) {
		announce(request, "ended ", sb_text_string(&request->operation->token));
	}
}

void sb_operation_note_unanswered(const struct sb_request *request)
{
	if (request->step == SB_STEP_CREATE)
		announce(request, "unanswered ", "create");
	else if (request->step == SB_STEP_PUT || request->step == SB_STEP_COMPLETE)
		announce(request, "unanswered ", "put");
}

/* Keeps what a successful reply says. False if memory ran out. */
static bool absorb(const struct sb_request *request)
{
	struct sb_operation *operation = request->operation;
	struct sb_client *client = request->client;

	sb_operation_note_upload(request);
	switch (request->step) {
	case SB_STEP_GET:
		if (request->part == 0)
			operation->first_byte = request->first_byte;
		client->checksums_checked += request->checksum.algorithm != SB_NO_CHECKSUM;
		return true;
	case SB_STEP_LIST:
		if (sb_listing_goes_on(request))
			go_on(client, operation, SB_STEP_LIST, 1);
		operation->keys += request->reply.keys;
		operation->pages++;
		if (request->reply.keys)
			operation->last_key = client->awake;
		keep_token(operation, &request->reply);
		return !operation->token.failed && !operation->marker.failed;
	case SB_STEP_CREATE:
		go_on(client, operation, SB_STEP_PART, count_parts(client->job, &operation->task));
		return !operation->token.failed && reserve_receipts(operation, operation->parts);
	case SB_STEP_PART:
		keep_receipt(request);
		return true;
	case SB_STEP_DELETE_BATCH:
		if (!client->job->untimed)
			sb_count_key_errors(request);
		return true;
	default:
		return true;
	}
}

void sb_operation_advance(struct sb_request *request, const struct sb_fault *fault)
{
	struct sb_operation *operation = request->operation;
	struct sb_client *client = request->client;
	enum sb_step step = request->step;

	operation->in_flight--;
	if (step == SB_STEP_CREATE)
		client->promised -= count_parts(client->job, &operation->task) - 1;
	sb_count_request(request, !fault);
	if (client->job->untimed)
		sb_manage_report(request, fault);
	if (fault)
		fail(client, operation, fault);
	else if (!absorb(request))
		sb_run_fail(client->worker->run, "out of memory; lower `concurrency`");
	if (operation->in_flight || operation->is_ready)
		return;
	if (operation->failed && (step == SB_STEP_PART || step == SB_STEP_COMPLETE))
		go_on(client, operation, SB_STEP_ABORT, 1);
	else if (step != SB_STEP_PART)
		end(client, operation);
	else if (write_manifest(operation, client->checksum))
		go_on(client, operation, SB_STEP_COMPLETE, 1);
	else
		sb_run_fail(client->worker->run, "out of memory; lower `concurrency`");
}

void sb_operation_free(struct sb_operation *operation)
{
	sb_file_close(&operation->file);
	sb_text_free(&operation->file.temporary);
	sb_text_free(&operation->token);
	sb_text_free(&operation->marker);
	sb_text_free(&operation->manifest);
	free(operation->contents.data);
	free(operation->receipts);
}
