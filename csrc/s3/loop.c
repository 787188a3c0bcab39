#include "s3/client.h"

/* How often requests are checked for silence and for a retry that is due. */
#define SCAN_INTERVAL (20 * SB_MILLISECOND)
/* A turn of the loop that took longer was held up: by a suspension, say, or a CPU quota. */
#define LONGEST_TURN (3 * SB_LONGEST_WAIT)
#define SAMPLES_PER_TIMEOUT 8
/* Each look-up takes a thread and descriptors, and a server's backlog may be short. */
#define CONNECTING_AT_ONCE 16
/* For untimed requests: a limit on connecting, and on replies that Python has yet to collect. */
#define UNTIMED_CONNECT (10 * SB_SECOND)
#define LARGEST_BACKLOG ((size_t)16 << 20)
/* How long an aborted run waits to hear of changes that it can no longer call back. */
#define LINGER (250 * SB_MILLISECOND)

static bool is_aborted(const struct sb_client *client)
{
	return sb_run_is_aborted(client->worker->run);
}

static void read_clock(struct sb_client *client)
{
	client->now = sb_now();
	if (client->on_the_clock)
		sb_worker_tick(client->worker, client->now);
}

static void send_hashed(struct sb_request *request)
{
	struct sb_client *client = request->client;

	request->chunk.size = request->gathered.size = 0;
	if (!client->transport->send(request)) {
		sb_run_fail(client->worker->run, "out of memory; lower `concurrency`");
		return;
	}
	sb_request_restart_timeout(request);
	request->state = SB_REQUEST_SENT;
	client->unsent = true;
}

static void withdraw(struct sb_request *request, bool went_well)
{
	request->client->transport->withdraw(request, went_well);
	request->state = SB_REQUEST_IDLE;
}

static bool is_ahead_of_python(const struct sb_client *client)
{
	struct sb_run *run = client->worker->run;
	bool is_ahead;

	pthread_mutex_lock(&run->lock);
	is_ahead = run->outbox.size > LARGEST_BACKLOG;
	pthread_mutex_unlock(&run->lock);
	return is_ahead;
}

static void send_request(struct sb_request *request)
{
	if (request->client->job->untimed && is_ahead_of_python(request->client)) {
		request->state = SB_REQUEST_BACKING_OFF;
		return;
	}
	sb_request_reset(request);
	request->state = SB_REQUEST_HASHING;
	if (!sb_hash_is_wanted(request) || sb_hash_begin(request))
		send_hashed(request);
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

static bool is_past_recall(const struct sb_request *request)
{
	bool changes = request->step == SB_STEP_PUT || request->step >= SB_STEP_CREATE;

	return request->state == SB_REQUEST_SENT && changes && request->sends &&
	       request->moved == sb_body_size(request);
}

/* The store may have acted on it, or may yet, and has not said so. */
static bool is_unanswered(const struct sb_request *request)
{
	/* A put that libcurl sent again makes the same object; a create makes another upload. */
	return (request->step == SB_STEP_CREATE && request->sends > 1) ||
	       (request->outcome != SB_REPLIED && request->reply.status < 300 &&
		is_past_recall(request));
}

/* Judges a request that the transport has given back, once its file I/O is done too. */
static void settle(struct sb_request *request)
{
	struct sb_client *client = request->client;
	struct sb_fault fault;
	bool faulty;

	if (request->outcome == SB_REPLIED)
		sb_transfer_flush(request);
	if (request->call.is_pending) {
		request->state = SB_REQUEST_SETTLING;
		return;
	}
	request->state = SB_REQUEST_IDLE;
	faulty = sb_fault_find(request, &fault);
	if (faulty && sb_retry_schedule(request, &fault))
		return;
	sb_retry_release_slot(request, &fault);
	if (request->operation && client->on_the_clock) {
		client->requests_done++;
		sb_operation_advance(request, faulty ? &fault : NULL);
	} else if (request->operation && !faulty) {
		sb_operation_note_upload(request);
	} else if (!request->operation && faulty) {
		sb_run_fail(client->worker->run,
			    "can't connect to %s: %s; check the endpoint, or lower `concurrency`",
			    request->url, fault.detail);
	}
}

static void conclude(struct sb_request *request, enum sb_outcome outcome)
{
	request->outcome = outcome;
	if (is_unanswered(request))
		sb_operation_note_unanswered(request);
	withdraw(request, outcome == SB_REPLIED);
	settle(request);
}

static void reap(struct sb_client *client)
{
	struct sb_request *request;

	while ((request = client->transport->reap(client))) {
		read_clock(client);
		conclude(request, request->outcome);
	}
}

static void kick(struct sb_client *client)
{
	client->unsent = false;
	client->transport->flush(client);
	reap(client);
}

static void unpause(struct sb_request *request)
{
	enum sb_outcome outcome;

	request->is_paused = false;
	sb_request_restart_timeout(request);
	outcome = request->client->transport->resume(request);
	if (outcome != SB_REPLIED)
		conclude(request, outcome);
	request->client->unsent = true;
}

static void resume_request(struct sb_request *request)
{
	request->file_error = request->call.result;
	if (request->state == SB_REQUEST_HASHING) {
		if (sb_hash_resume(request))
			send_hashed(request);
	} else if (request->state == SB_REQUEST_SETTLING) {
		settle(request);
	} else if (request->is_paused) {
		unpause(request);
	}
}

/* What the client does besides waiting for the store: finished file I/O, and a slice of hashing. */
static void do_local_work(struct sb_client *client)
{
	struct sb_request *hashed;
	struct sb_call *call;

	while (!is_aborted(client) && (call = sb_pool_collect(&client->pool))) {
		read_clock(client);
		if (call->request)
			resume_request(call->request);
		else
			sb_operation_resume(client, call->operation);
	}
	if (!is_aborted(client) && (hashed = sb_hash_advance(client)))
		send_hashed(hashed);
}

/* On a slow link the socket's buffer drains for a long time, and libcurl sees none of that. */
static void credit_upload(void *owner, uint64_t acknowledged)
{
	struct sb_request *request = owner;

	if (request && request->state == SB_REQUEST_SENT && sb_body_size(request))
		sb_request_credit(request, acknowledged);
}

static void check_call(const struct sb_client *client, const struct sb_call *call)
{
	struct sb_run *run = client->worker->run;

	if (call->is_pending && client->awake - call->submitted > run->plan.timeout)
		sb_run_fail(run,
			    "the storage hangs: no answer for %g s from %.800s; "
			    "check the device, or raise `timeout` if it is that slow",
			    (double)run->plan.timeout / SB_SECOND, call->operation->task.path);
}

static uint64_t timeout_of(const struct sb_request *request)
{
	uint64_t timeout = request->client->worker->run->plan.timeout;
	bool is_connecting = request->client->job->untimed && !request->sends;

	return is_connecting ? sb_min(timeout, UNTIMED_CONNECT) : timeout;
}

static void check_request(struct sb_request *request)
{
	const struct sb_client *client = request->client;

	if (request->state == SB_REQUEST_BACKING_OFF && request->retry_at <= client->now)
		send_request(request);
	else if (request->state == SB_REQUEST_OFFLINE && request->retry_at <= client->now)
		sb_retry_bring_online(request);
	else if (request->state == SB_REQUEST_SENT && !request->is_paused &&
		 request->custody != SB_QUEUED &&
		 client->awake - request->paid_until > timeout_of(request))
		conclude(request, SB_TIMED_OUT);
}

static bool has_requests_out(const struct sb_client *client)
{
	return client->idle_count + client->offline_count < client->slots;
}

static bool is_busy(const struct sb_client *client)
{
	return has_requests_out(client) || !TAILQ_EMPTY(&client->ready) || client->pool.pending;
}

static void scan_timeouts(struct sb_client *client)
{
	client->next_scan = client->now + SCAN_INTERVAL;
	if (client->has_reply)
		client->job->last_reply = client->now;
	client->has_reply = false;
	sb_poller_drop_marks(&client->poller);
	if (client->awake >= client->next_sample && sb_verb_plan(client->job, SB_PUT)->weight) {
		client->next_sample =
			client->awake + client->worker->run->plan.timeout / SAMPLES_PER_TIMEOUT;
		sb_poller_sample(&client->poller, credit_upload);
	}
	for (unsigned i = 0; i < client->slots && !is_aborted(client); i++) {
		check_call(client, &client->operations[i].call);
		check_call(client, &client->requests[i].call);
		check_request(&client->requests[i]);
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
	client->supply = sb_pick(&client->picker, &operation->task, client->now);
	if (client->supply != SB_PICKED)
		return false;
	for (uint64_t i = 0; sb_pacer_is_on(pacer) && i < operation->task.count; i++)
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
		if (is_aborted(client) || (TAILQ_EMPTY(&client->ready) && !begin_operation(client)))
			return;
		if (TAILQ_EMPTY(&client->ready))
			continue;
		if (client->worker->busy_since == SB_NEVER)
			sb_worker_busy(client->worker, client->now);
		request = take_slot(client);
		sb_operation_assign(client, request);
		send_request(request);
		kick(client);
	}
}

void sb_client_advance(struct sb_client *client)
{
	reap(client);
	issue(client);
}

/* When there is something to issue, if no reply comes first. */
static uint64_t next_issue(const struct sb_client *client)
{
	if (client->unsent || (client->on_the_clock && !TAILQ_EMPTY(&client->hashing)) ||
	    (client->on_the_clock && client->idle_count && !TAILQ_EMPTY(&client->ready)))
		return 0;
	if (!has_room(client))
		return SB_NEVER;
	return sb_min(client->worker->pacer.due, client->worker->run->deadline);
}

static void turn(struct sb_client *client)
{
	int events;

	/* Opening or flushing a local file is no pause of the store's. */
	if (!has_requests_out(client))
		sb_worker_busy(client->worker, SB_NEVER);
	events = client->transport->wait(client, next_issue(client));
	read_clock(client);
	client->awake += sb_min(client->now - client->listened, LONGEST_TURN);
	client->listened = client->now;
	for (int event = 0; event < events; event++) {
		sb_poller_handle(&client->poller, event);
		sb_client_advance(client);
	}
	do_local_work(client);
	if (client->now >= client->next_scan)
		scan_timeouts(client);
	if (client->unsent || client->now >= client->poller.curl_due)
		kick(client);
	issue(client);
}

static void open_connections(struct sb_client *client)
{
	unsigned left = client->job->untimed && !client->job->races ? 0 : client->slots;

	read_clock(client);
	client->listened = client->now;
	while ((left || is_busy(client)) && !is_aborted(client)) {
		for (; left && client->slots - client->idle_count < CONNECTING_AT_ONCE; left--)
			send_request(take_slot(client));
		turn(client);
	}
	client->poller.connections = client->resends = 0;
}

/* Otherwise an object or an upload could appear after the clean-up has looked. */
static void linger(struct sb_client *client)
{
	uint64_t until = client->worker->run->aborted + LINGER;

	for (unsigned i = 0; i < client->slots; i++)
		if (client->requests[i].state == SB_REQUEST_SENT &&
		    !is_past_recall(&client->requests[i]))
			withdraw(&client->requests[i], true);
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
	if (client->checksums_checked)
		sb_run_count(run, "checksums_checked", client->checksums_checked);
	sb_text_clear(&client->words);
	if (client->pool.started) {
		sb_text_add(&client->words, "cpu pool ");
		sb_text_add_number(&client->words, sb_pool_cpu(&client->pool), 1);
		sb_text_add(&client->words, "\n");
	}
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
	client->listened = sb_now();
	issue(client);
	while (!is_aborted(client) && (is_busy(client) || has_work_left(client)))
		turn(client);
	client->on_the_clock = false;
	sb_worker_finish(client->worker, client->supply != SB_PICK_NEVER);
	if (!client->job->untimed)
		report(client);
	linger(client);
}
