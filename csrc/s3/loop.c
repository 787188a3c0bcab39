#include <stdio.h>

#include "s3/client.h"

/* How often requests are checked for silence and for a retry that is due. */
#define PATROL (20 * SB_MILLISECOND)
#define FIRST_REST (50 * SB_MILLISECOND)
#define CONNECT_RETRIES 2
/* Each look-up takes a thread and descriptors, and a server's backlog may be short. */
#define CONNECTING_AT_ONCE 16
/* How long a hurried run waits to hear of changes that it can no longer call back. */
#define LINGER (250 * SB_MILLISECOND)

static bool is_hurried(const struct sb_client *client)
{
	return sb_run_is_hurried(client->worker->run);
}

static void read_clock(struct sb_client *client)
{
	client->now = sb_now();
	if (client->on_the_clock)
		sb_worker_tick(client->worker, client->now);
}

static void send_request(struct sb_request *request)
{
	if (!sb_request_send(request))
		sb_run_fail(request->client->worker->run, "out of memory; use less concurrency");
}

static struct sb_request *take_slot(struct sb_client *client)
{
	struct sb_request *request = TAILQ_FIRST(&client->idle);

	TAILQ_REMOVE(&client->idle, request, link);
	client->idle_count--;
	request->retries = 0;
	request->began = client->now;
	return request;
}

/* Slots are used in turn, which keeps every connection alive and every endpoint loaded. */
static void return_slot(struct sb_request *request)
{
	TAILQ_INSERT_TAIL(&request->client->idle, request, link);
	request->client->idle_count++;
}

/* Rests the request, if it may be tried again: longer each time, and by a random amount. */
static bool put_off(struct sb_request *request, const struct sb_fault *fault)
{
	struct sb_client *client = request->client;
	uint64_t allowed = request->operation ? client->job->retries : CONNECT_RETRIES;
	uint64_t rest = FIRST_REST << sb_min(request->retries, 8);
	char name[sizeof(fault->kind) + 16];

	if (!fault->passing || request->retries >= allowed)
		return false;
	request->retries++;
	request->state = SB_REQUEST_RESTING;
	request->retry_at = client->now + rest + sb_scale(sb_mix(client->now), rest);
	if (request->operation) {
		snprintf(name, sizeof(name), "retries: %s", fault->kind);
		sb_run_count(client->worker->run, "retries", 1);
		sb_run_count(client->worker->run, name, 1);
	}
	return true;
}

static bool is_past_recall(const struct sb_request *request)
{
	bool changes = request->step == SB_STEP_PUT || request->step >= SB_STEP_CREATE;

	return request->state == SB_REQUEST_SENT && changes && request->sends &&
	       request->moved == sb_body_size(request);
}

/* The store may have acted on it, or may yet, and has not said so. */
static bool is_unanswered(const struct sb_request *request, CURLcode code)
{
	/* A put that libcurl sent again makes the same object; a create makes another upload. */
	return (request->step == SB_STEP_CREATE && request->sends > 1) ||
	       (code != CURLE_OK && request->reply.status < 300 && is_past_recall(request));
}

static void conclude(struct sb_request *request, CURLcode code)
{
	struct sb_client *client = request->client;
	struct sb_fault fault;
	bool faulty = sb_fault_find(request, code, &fault);

	if (is_unanswered(request, code))
		sb_operation_note_unanswered(request);
	sb_request_withdraw(request, code == CURLE_OK);
	if (faulty && put_off(request, &fault))
		return;
	return_slot(request);
	if (request->operation && client->on_the_clock) {
		client->requests_done++;
		sb_operation_advance(request, faulty ? &fault : NULL);
	} else if (request->operation && !faulty) {
		sb_operation_note_upload(request);
	} else if (!request->operation && faulty) {
		sb_run_fail(client->worker->run,
			    "can't connect to %s: %s; check the endpoint, or use less concurrency",
			    request->url, fault.detail);
	}
}

static void reap(struct sb_client *client)
{
	struct CURLMsg *message;
	int left;

	while ((message = curl_multi_info_read(client->poller.multi, &left))) {
		char *request;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &request);
		read_clock(client);
		conclude((struct sb_request *)request, message->data.result);
	}
}

static void kick(struct sb_client *client)
{
	client->unsent = false;
	sb_poller_kick(&client->poller);
	reap(client);
}

static void patrol(struct sb_client *client)
{
	uint64_t timeout = client->worker->run->plan.timeout;

	client->next_patrol = client->now + PATROL;
	for (unsigned i = 0; i < client->slots && !is_hurried(client); i++) {
		struct sb_request *request = &client->requests[i];

		if (request->state == SB_REQUEST_RESTING && request->retry_at <= client->now)
			send_request(request);
		else if (request->state == SB_REQUEST_SENT &&
			 sb_since(request->heard, client->listened) > timeout)
			conclude(request, CURLE_OPERATION_TIMEDOUT);
	}
}

static bool has_work_left(const struct sb_client *client)
{
	return client->on_the_clock && client->supply != SB_PICK_NEVER &&
	       sb_worker_may_issue(client->worker, client->now);
}

/* A new operation would only queue behind the parts that are about to go out. */
static bool has_room(const struct sb_client *client)
{
	return client->idle_count > client->promised && !TAILQ_EMPTY(&client->spare) &&
	       client->supply == SB_PICKED && has_work_left(client);
}

static bool begin_operation(struct sb_client *client)
{
	struct sb_operation *operation = TAILQ_FIRST(&client->spare);
	struct sb_pacer *pacer = &client->worker->pacer;
	uint64_t due = pacer->open_loop ? pacer->due : client->now;

	if (!has_room(client) || pacer->due > client->now)
		return false;
	client->supply = sb_pick(&client->picker, &operation->task);
	if (client->supply != SB_PICKED)
		return false;
	if (sb_pacer_is_on(pacer))
		sb_pacer_take(pacer, client->now);
	sb_operation_begin(client, operation, due);
	return true;
}

/* Fills each idle slot once at most, since a request can fail as soon as it is sent. */
static void issue(struct sb_client *client)
{
	for (unsigned turns = client->idle_count; turns && client->on_the_clock; turns--) {
		struct sb_request *request;

		read_clock(client);
		if (is_hurried(client) || (TAILQ_EMPTY(&client->ready) && !begin_operation(client)))
			return;
		if (TAILQ_EMPTY(&client->ready))
			continue;
		request = take_slot(client);
		sb_operation_assign(client, request);
		send_request(request);
		kick(client);
	}
}

/* When there is something to issue, if no reply comes first. */
static uint64_t next_issue(const struct sb_client *client)
{
	if (client->unsent ||
	    (client->on_the_clock && client->idle_count && !TAILQ_EMPTY(&client->ready)))
		return 0;
	if (!has_room(client))
		return SB_NEVER;
	return sb_min(client->worker->pacer.due, client->worker->run->deadline);
}

static void turn(struct sb_client *client)
{
	int events = sb_poller_wait(&client->poller, client->now, next_issue(client));

	read_clock(client);
	/* Silence is judged up to here: time spent on other requests is not the store's. */
	client->listened = client->now;
	for (int event = 0; event < events; event++) {
		sb_poller_handle(&client->poller, event);
		reap(client);
		issue(client);
	}
	if (client->now >= client->next_patrol)
		patrol(client);
	if (client->unsent || client->now >= client->poller.curl_due)
		kick(client);
	issue(client);
}

static bool is_busy(const struct sb_client *client)
{
	return client->idle_count < client->slots || !TAILQ_EMPTY(&client->ready);
}

static void open_connections(struct sb_client *client)
{
	unsigned left = client->slots;

	read_clock(client);
	while ((left || is_busy(client)) && !is_hurried(client)) {
		for (; left && client->slots - client->idle_count < CONNECTING_AT_ONCE; left--)
			send_request(take_slot(client));
		turn(client);
	}
	client->poller.connections = client->resends = 0;
}

/* Otherwise an object or an upload could appear after the clean-up has looked. */
static void linger(struct sb_client *client)
{
	uint64_t until = client->worker->run->hurried + LINGER;

	for (unsigned i = 0; i < client->slots; i++)
		if (client->requests[i].state == SB_REQUEST_SENT &&
		    !is_past_recall(&client->requests[i]))
			sb_request_withdraw(&client->requests[i], true);
	for (unsigned i = 0; i < client->slots; i++)
		while (client->requests[i].state == SB_REQUEST_SENT && client->now < until)
			turn(client);
	for (unsigned i = 0; i < client->slots; i++)
		if (is_past_recall(&client->requests[i]))
			sb_operation_note_unanswered(&client->requests[i]);
}

static void report(struct sb_client *client)
{
	struct sb_run *run = client->worker->run;

	sb_run_count(run, "requests", client->requests_done);
	sb_run_count(run, "resends", client->resends);
	sb_run_count(run, "reconnects", client->poller.connections);
	if (client->keys_listed)
		sb_run_count(run, "keys_listed", client->keys_listed);
	sb_text_clear(&client->words);
	if (client->job->verify)
		sb_picker_report(&client->picker, &client->words);
	if (client->words.failed)
		sb_run_fail(run, "out of memory; use fewer objects");
	else if (client->words.size)
		sb_run_emit(run, client->words.data, client->words.size);
}

void sb_client_run(struct sb_client *client)
{
	open_connections(client);
	if (!sb_worker_start(client->worker))
		return;
	client->on_the_clock = true;
	issue(client);
	while (!is_hurried(client) && (is_busy(client) || has_work_left(client)))
		turn(client);
	client->on_the_clock = false;
	sb_worker_finish(client->worker, client->supply != SB_PICK_NEVER);
	report(client);
	linger(client);
}
