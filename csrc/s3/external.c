#include <stdio.h>
#include <sys/eventfd.h>

#include "s3/client.h"

/* The most that libcurl writes at once, as transfer.c expects. */
#define PIECE ((size_t)256 << 10)
#define SLOT_BITS 32

static const char *const operations[] = {
	[SB_STEP_CONNECT] = "head_bucket",
	[SB_STEP_GET] = "get_object",
	[SB_STEP_PUT] = "put_object",
	[SB_STEP_HEAD] = "head_object",
	[SB_STEP_LIST] = "list_objects_v2",
	[SB_STEP_DELETE] = "delete_object",
	[SB_STEP_CREATE] = "create_multipart_upload",
	[SB_STEP_PART] = "upload_part",
	[SB_STEP_COMPLETE] = "complete_multipart_upload",
	[SB_STEP_ABORT] = "abort_multipart_upload",
	[SB_STEP_DELETE_BATCH] = "delete_objects",
};

void sb_external_open(struct sb_external *queue, bool is_used)
{
	pthread_mutex_init(&queue->lock, NULL);
	pthread_cond_init(&queue->has_request, NULL);
	pthread_cond_init(&queue->resumed, NULL);
	queue->is_open = is_used;
}

void sb_external_close(struct sb_external *queue)
{
	pthread_mutex_lock(&queue->lock);
	queue->is_open = false;
	pthread_cond_broadcast(&queue->has_request);
	pthread_cond_broadcast(&queue->resumed);
	pthread_mutex_unlock(&queue->lock);
}

/* The worker's side. */

static bool attach(struct sb_client *client)
{
	TAILQ_INIT(&client->queued);
	TAILQ_INIT(&client->ended);
	pthread_mutex_lock(&client->job->queue.lock);
	client->job->queue.client = client;
	return true;
}

static void detach(struct sb_client *client)
{
	struct sb_external *queue = &client->job->queue;

	/* Only this worker ever changes it. */
	if (queue->client) {
		queue->client = NULL;
		pthread_mutex_unlock(&queue->lock);
	}
	sb_external_close(queue);
}

static bool send_request(struct sb_request *request)
{
	request->generation++;
	request->custody = SB_QUEUED;
	TAILQ_INSERT_TAIL(&request->client->queued, request, link);
	return true;
}

static void withdraw(struct sb_request *request, bool went_well)
{
	struct sb_client *client = request->client;

	(void)went_well;
	if (request->custody == SB_QUEUED)
		TAILQ_REMOVE(&client->queued, request, link);
	else if (request->custody == SB_ENDED)
		TAILQ_REMOVE(&client->ended, request, link);
	else
		pthread_cond_broadcast(&client->job->queue.resumed);
	request->custody = SB_WITHDRAWN;
}

static enum sb_outcome resume(struct sb_request *request)
{
	pthread_cond_broadcast(&request->client->job->queue.resumed);
	return SB_REPLIED;
}

/* A taker is woken only now, when it need not wait for the lock too. It wakes the next. */
static int wait_for_replies(struct sb_client *client, uint64_t due)
{
	struct sb_external *queue = &client->job->queue;
	bool has_request = !TAILQ_EMPTY(&client->queued);
	uint64_t now = client->now;
	int events;

	pthread_mutex_unlock(&queue->lock);
	if (has_request)
		pthread_cond_signal(&queue->has_request);
	events = sb_poller_wait(&client->poller, now, due);
	pthread_mutex_lock(&queue->lock);
	return events;
}

static void flush(struct sb_client *client)
{
	(void)client;
}

/* It stays in the list until it is withdrawn. */
static struct sb_request *reap(struct sb_client *client)
{
	return TAILQ_FIRST(&client->ended);
}

const struct sb_transport sb_external_transport = {
	.signs = true,
	.attach = attach,
	.detach = detach,
	.send = send_request,
	.withdraw = withdraw,
	.resume = resume,
	.wait = wait_for_replies,
	.flush = flush,
	.reap = reap,
};

/* The caller's side. */

static void add_word(struct sb_text *words, const char *word)
{
	sb_text_add_bytes(words, word, strlen(word) + 1);
}

static void add_pairs(struct sb_text *words, const struct sb_pairs *pairs)
{
	for (unsigned i = 0; i < pairs->count; i++) {
		add_word(words, pairs->items[i].name);
		add_word(words, pairs->items[i].value);
	}
}

static bool write_order(const struct sb_request *request, struct sb_order *order)
{
	size_t bucket = strlen(request->bucket_path);
	struct sb_message message;

	if (!sb_request_describe(request, &message))
		return false;
	order->ticket = (uint64_t)request->generation << SLOT_BITS |
			(uint64_t)(request - request->client->requests);
	order->endpoint = request->endpoint;
	order->body_size = sb_body_size(request);
	add_word(&order->words, operations[request->step]);
	add_word(&order->words, message.path[bucket] ? message.path + bucket + 1 : "");
	add_pairs(&order->words, &message.query);
	add_pairs(&order->words, &message.headers);
	return !order->words.failed;
}

bool sb_external_has_request(const struct sb_external *queue)
{
	return queue->is_open && queue->client && !TAILQ_EMPTY(&queue->client->queued);
}

bool sb_external_take(struct sb_external *queue, struct sb_order *order)
{
	struct sb_request *request;

	while (queue->is_open && !sb_external_has_request(queue))
		pthread_cond_wait(&queue->has_request, &queue->lock);
	if (!queue->is_open)
		return false;
	request = TAILQ_FIRST(&queue->client->queued);
	TAILQ_REMOVE(&queue->client->queued, request, link);
	request->custody = SB_TAKEN;
	request->taker_usage = sb_thread_usage();
	sb_request_restart_timeout(request);
	if (sb_external_has_request(queue))
		pthread_cond_signal(&queue->has_request);
	if (write_order(request, order))
		return true;
	sb_run_fail(queue->client->worker->run, "out of memory; lower `concurrency`");
	return false;
}

/* The ticket's request, or NULL if it was withdrawn. */
static struct sb_request *redeem(const struct sb_external *queue, uint64_t ticket)
{
	uint32_t slot = (uint32_t)ticket;
	struct sb_request *request;

	if (!queue->client || slot >= queue->client->slots)
		return NULL;
	request = &queue->client->requests[slot];
	if (request->custody != SB_TAKEN || request->generation != ticket >> SLOT_BITS)
		return NULL;
	return request;
}

static struct sb_request *redeem_when_resumed(struct sb_external *queue, uint64_t ticket)
{
	struct sb_request *request;

	while ((request = redeem(queue, ticket)) && request->is_paused)
		pthread_cond_wait(&queue->resumed, &queue->lock);
	return request;
}

bool sb_external_begin(struct sb_external *queue, uint64_t ticket)
{
	struct sb_request *request;

	if ((request = redeem(queue, ticket))) {
		request->client->resends += request->sends++ > 0;
		/* The client may have read a body to sign it, and writes a manifest itself. */
		request->moved = sb_request_sends_manifest(request) ? sb_body_size(request) : 0;
		sb_request_restart_timeout(request);
	}
	return request;
}

bool sb_external_credit(struct sb_external *queue, uint64_t ticket, uint64_t bytes)
{
	struct sb_request *request;

	if ((request = redeem(queue, ticket)))
		sb_request_credit(request, bytes);
	return request;
}

bool sb_external_read(struct sb_external *queue, uint64_t ticket, uint64_t offset, char *out,
		      size_t size)
{
	struct sb_request *request;

	while (size && (request = redeem_when_resumed(queue, ticket))) {
		size_t piece;

		request->moved = sb_min(offset, sb_body_size(request));
		piece = sb_body_read(request, out, size);
		if (!piece || piece == SB_REFUSED)
			break;
		if (piece != SB_PAUSED) {
			offset += piece;
			out += piece;
			size -= piece;
		}
	}
	return !size;
}

static bool write_head(struct sb_request *request, const char *head, size_t size)
{
	for (const char *end = head + size, *next; head < end; head = next) {
		next = memchr(head, '\n', end - head);
		next = next ? next + 1 : end;
		if (!sb_body_write_header(request, head, next - head))
			return false;
	}
	/* A client that reads a body in large pieces would otherwise seem late with its first. */
	if (size && request->step == SB_STEP_GET && request->length)
		request->first_byte = sb_now();
	return true;
}

bool sb_external_write(struct sb_external *queue, uint64_t ticket, const char *head,
		       size_t head_size, const char *body, size_t body_size)
{
	struct sb_request *request;
	bool wanted;

	request = redeem(queue, ticket);
	wanted = request && write_head(request, head, head_size);
	while (wanted && body_size) {
		size_t size = SB_REFUSED;

		if ((request = redeem_when_resumed(queue, ticket)))
			size = sb_body_write(request, body, sb_min(body_size, PIECE));
		wanted = size != SB_REFUSED;
		if (wanted && size != SB_PAUSED) {
			body += size;
			body_size -= size;
		}
	}
	return wanted;
}

/*
 * The calling thread does the worker's next step itself, and so usually finds a new request at
 * once. Waking the worker and waiting for it would add a tenth to the time of a small request.
 */
static void advance(struct sb_client *client)
{
	if (client->on_the_clock)
		sb_client_advance(client);
	if (!client->on_the_clock || client->idle_count || TAILQ_EMPTY(&client->queued) ||
	    !TAILQ_EMPTY(&client->hashing))
		eventfd_write(client->poller.wake, 1);
}

void sb_external_finish(struct sb_external *queue, uint64_t ticket, enum sb_outcome outcome,
			const char *error, unsigned connections)
{
	struct sb_usage usage = sb_thread_usage();
	struct sb_request *request;

	if (queue->client)
		queue->client->poller.connections += connections;
	if ((request = redeem(queue, ticket))) {
		struct sb_worker *worker = request->client->worker;

		worker->helpers_user += sb_since(request->taker_usage.user, usage.user);
		worker->helpers_system += sb_since(request->taker_usage.system, usage.system);
		if (outcome == SB_NO_CONNECTION || outcome == SB_UNTRUSTED)
			request->sends = 0;
		request->outcome = outcome;
		snprintf(request->error, sizeof(request->error), "%s", error);
		request->custody = SB_ENDED;
		TAILQ_INSERT_TAIL(&request->client->ended, request, link);
		advance(request->client);
	}
}
