#include <stdio.h>

#include "s3/client.h"

static const char *const verb_names[] = { "GET", "PUT", "HEAD", "LIST", "DELETE" };

static void record(struct sb_client *client, uint64_t series, uint64_t ns, uint64_t bytes)
{
	if (series != SB_NO_SERIES)
		sb_worker_record(client->worker, series, ns, bytes);
}

/* The keys of a batch are logged under the number of the first. */
static void log_operation(struct sb_client *client, const struct sb_operation *operation,
			  unsigned error)
{
	const struct sb_task *task = &operation->task;

	sb_worker_log(client->worker, sb_verb_plan(client->job, task->verb)->series,
		      sb_since(operation->due, client->now), task->content.index, task->length,
		      error);
}

/* The series for objects of this task's size, or SB_NO_SERIES. */
static uint64_t band_series(const struct sb_s3_job *job, const struct sb_task *task)
{
	uint64_t first = sb_verb_plan(job, task->verb)->band_series, band = 0;
	const uint64_t *least = job->bands.data;

	if (first == SB_NO_SERIES)
		return first;
	while (band + 1 < SB_COUNT(job->bands, uint64_t) && least[band + 1] <= task->size)
		band++;
	return first + band;
}

void sb_count_errors(struct sb_client *client, const struct sb_operation *operation,
		     const struct sb_fault *fault, uint64_t count)
{
	const struct sb_task *task = &operation->task;
	uint64_t series = sb_verb_plan(client->job, task->verb)->series;
	uint64_t band = band_series(client->job, task);
	char message[SB_MESSAGE_SIZE];

	sb_text_clear(&client->words);
	sb_task_add_key(task, &client->words);
	snprintf(message, sizeof(message), "%s %.800s: %s%s%s%s; %s", verb_names[task->verb],
		 sb_text_string(&client->words), fault->kind, fault->detail[0] ? " (" : "",
		 fault->detail, fault->detail[0] ? ")" : "", fault->remedy);
	if (band != SB_NO_SERIES)
		client->worker->recorder.series[band].errors += count;
	if (count)
		sb_worker_error_cause(client->worker, fault->kind, fault->detail);
	while (count--)
		log_operation(client, operation,
			      sb_worker_error(client->worker, series, fault->kind, "%s", message));
	if (fault->fatal)
		sb_run_fail(client->worker->run, "%s", message);
}

void sb_count_key_errors(const struct sb_request *request)
{
	struct sb_fault fault;

	for (unsigned i = 0; i < request->reply.key_error_count; i++) {
		sb_fault_of_key(request, &request->reply.key_errors[i], &fault);
		sb_count_errors(request->client, request->operation, &fault,
				request->reply.key_errors[i].count);
	}
	request->operation->task.count = request->reply.keys;
}

/* On a schedule, a latency does not say when the operation ran, so its work is not spread. */
static void record_band(struct sb_client *client, const struct sb_operation *operation)
{
	uint64_t band = band_series(client->job, &operation->task);
	uint64_t ns = sb_since(operation->due, client->now);

	if (band != SB_NO_SERIES && client->worker->pacer.open_loop)
		sb_stats_add(&client->worker->recorder.series[band], ns, operation->task.length);
	else
		record(client, band, ns, operation->task.length);
}

void sb_count_success(struct sb_client *client, const struct sb_operation *operation)
{
	const struct sb_verb_plan *plan = sb_verb_plan(client->job, operation->task.verb);

	record(client, plan->series, sb_since(operation->due, client->now), operation->task.length);
	record(client, plan->service_series, client->now - operation->began,
	       operation->task.length);
	if (operation->first_byte)
		record(client, plan->first_byte_series, operation->first_byte - operation->began,
		       0);
	record_band(client, operation);
	log_operation(client, operation, 0);
	client->keys_listed += operation->keys;
}

/* Tells Python "moved PART BYTES", so that a progress bar does not wait for a whole file. */
static void announce_progress(const struct sb_request *request)
{
	char line[64];
	int size = snprintf(line, sizeof(line), "moved %llu %llu\n",
			    (unsigned long long)request->part, (unsigned long long)request->length);

	sb_run_emit(request->client->worker->run, line, size);
}

/* An endpoint's figures are of the requests that do the work, not of those around an upload. */
void sb_count_request(const struct sb_request *request, bool succeeded)
{
	struct sb_client *client = request->client;
	const struct sb_operation *operation = request->operation;
	uint64_t ns = client->now - request->began, endpoint = client->job->endpoint_series;
	bool is_batch = request->step == SB_STEP_DELETE_BATCH;
	bool works = request->step < SB_STEP_CREATE || request->step == SB_STEP_PART || is_batch;

	if (endpoint != SB_NO_SERIES && !succeeded)
		client->worker->recorder.series[endpoint + request->endpoint].errors++;
	if (!succeeded || !works)
		return;
	if (client->job->files)
		announce_progress(request);
	if (endpoint != SB_NO_SERIES)
		record(client, endpoint + request->endpoint, ns, request->length);
	if (operation->parts > 1 || request->step == SB_STEP_LIST || is_batch)
		record(client, sb_verb_plan(client->job, operation->task.verb)->part_series, ns,
		       request->length);
}
