#include <stdio.h>

#include "s3/client.h"

#define FIRST_BACKOFF (50 * SB_MILLISECOND)
#define CONNECT_RETRIES 2
/* A slot whose connection keeps failing sits out for FIRST_BACKOFF, doubled up to so many times. */
#define OFFLINE_DOUBLINGS 2

/* Slots are used in turn, which keeps every connection alive and every endpoint loaded. */
static void return_slot(struct sb_request *request)
{
	TAILQ_INSERT_TAIL(&request->client->idle, request, link);
	request->client->idle_count++;
}

/* When a back-off ends: later each time, and by a random amount. */
static uint64_t after_backoff(const struct sb_client *client, unsigned doublings)
{
	uint64_t backoff = FIRST_BACKOFF << doublings;

	return client->now + backoff + sb_scale(sb_mix(client->now), backoff);
}

/* Untimed requests ride out a busy store, and give up soon on one that is silent or absent. */
static uint64_t allowed_retries(const struct sb_request *request)
{
	const struct sb_s3_job *job = request->client->job;
	bool is_busy = sb_request_is_refused(request) || request->reply.key_error_count ||
		       request->outcome == SB_RESET || request->outcome == SB_SHORT_BODY;

	if (!request->operation)
		return CONNECT_RETRIES;
	if (!job->untimed || is_busy)
		return job->retries;
	return request->outcome == SB_NO_CONNECTION ? CONNECT_RETRIES : 0;
}

/* An MD5, since a part may have that even if its upload began without a word of checksums. */
static bool resend_with_checksum(struct sb_request *request)
{
	request->client->checksum = SB_MD5;
	request->state = SB_REQUEST_BACKING_OFF;
	request->retry_at = request->client->now;
	sb_run_count(request->client->worker->run, "resent_with_md5", 1);
	return true;
}

bool sb_retry_schedule(struct sb_request *request, const struct sb_fault *fault)
{
	struct sb_client *client = request->client;
	char name[sizeof(fault->kind) + 16];

	if (sb_fault_is_missing_checksum(request))
		return resend_with_checksum(request);
	if (!fault->retryable || request->retries >= allowed_retries(request))
		return false;
	request->state = SB_REQUEST_BACKING_OFF;
	request->retry_at = after_backoff(client, sb_min(request->retries++, 8));
	if (request->operation) {
		snprintf(name, sizeof(name), "retries: %s", fault->kind);
		sb_run_count(client->worker->run, "retries", 1);
		sb_run_count(client->worker->run, name, 1);
	}
	return true;
}

/*
 * A store that is down fails requests as fast as a closed loop can make them, so the slot sits
 * out. An open loop keeps to its schedule.
 */
static void take_offline(struct sb_request *request)
{
	struct sb_client *client = request->client;

	request->state = SB_REQUEST_OFFLINE;
	request->retry_at =
		after_backoff(client, sb_min(request->failed_connects++, OFFLINE_DOUBLINGS));
	client->offline_count++;
}

void sb_retry_bring_online(struct sb_request *request)
{
	request->state = SB_REQUEST_IDLE;
	request->client->offline_count--;
	return_slot(request);
}

/* With those pauses, a run that has only an amount to end it could take days to fail it all. */
static void check_outage(const struct sb_request *request, const struct sb_fault *fault)
{
	const struct sb_client *client = request->client;
	struct sb_run *run = client->worker->run;
	uint64_t down = sb_min(client->awake - request->failing_since,
			       sb_since(client->job->last_reply, client->now));

	if (run->plan.duration == SB_NEVER && (run->plan.expected_ops || client->job->byte_limit) &&
	    down > run->plan.timeout)
		sb_run_fail(
			run,
			"can't reach %s for %g s: %s; check the store, or raise `timeout` to wait "
			"longer",
			request->url, (double)run->plan.timeout / SB_SECOND, fault->detail);
}

void sb_retry_release_slot(struct sb_request *request, const struct sb_fault *fault)
{
	struct sb_client *client = request->client;
	bool is_down = request->outcome != SB_REPLIED && request->outcome != SB_TIMED_OUT &&
		       !request->reply.status;

	if (!is_down || !client->on_the_clock || client->worker->pacer.open_loop ||
	    client->job->untimed) {
		request->failed_connects = 0;
		client->has_reply |= request->reply.status != 0;
		return_slot(request);
		return;
	}
	if (!request->failed_connects)
		request->failing_since = client->awake;
	check_outage(request, fault);
	take_offline(request);
}
