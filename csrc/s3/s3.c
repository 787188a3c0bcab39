#include "s3/s3.h"

#include <stdlib.h>

#include "s3/client.h"
#include "s3/redact.h"

/* After sigv4.h, which says how OpenSSL is to be included. */
#include <openssl/crypto.h>

#define FIELD(member) SB_FIELD(struct sb_s3_job, member)

static const struct sb_field fields[] = {
	FIELD(endpoints),
	FIELD(endpoint_count),
	FIELD(endpoint_series),
	FIELD(region),
	FIELD(ca_bundle),
	FIELD(credentials),
	FIELD(clock_shift),
	FIELD(signed_payload),
	FIELD(verbs),
	FIELD(concurrency),
	FIELD(retries),
	FIELD(op_limit),
	FIELD(byte_limit),
	FIELD(part_size),
	FIELD(range_size),
	FIELD(page_size),
	FIELD(largest),
	FIELD(objects),
	FIELD(sizes),
	FIELD(read_prefix),
	FIELD(write_prefix),
	FIELD(read_salt),
	FIELD(write_salt),
	FIELD(versions),
	FIELD(listed),
	FIELD(shuffled),
	FIELD(verify),
	FIELD(tracked),
	FIELD(prefilled),
	FIELD(names),
	FIELD(name_offsets),
	FIELD(files),
	FIELD(external),
	FIELD(untimed),
	FIELD(listing),
	FIELD(first_page_only),
	FIELD(batch),
	FIELD(insecure),
	FIELD(ip_version),
	FIELD(checksum),
	FIELD(checksum_place),
	FIELD(headers),
	FIELD(hidden),
	FIELD(bands),
	FIELD(prefixes),
	FIELD(method),
	FIELD(parameter),
	FIELD(body),
	FIELD(query),
	FIELD(races),
	FIELD(overwrite_interval),
	{ 0 },
};

/* Takes a key, a secret and a token, end to end, and swaps them in as one. */
static void renew_credentials(struct sb_run *run, const void *message, size_t size)
{
	struct sb_s3_job *job = run->job;
	struct sb_text fresh = { 0 };

	sb_text_add_bytes(&fresh, message, size);
	sb_text_add_bytes(&fresh, "\0", 2); /* three strings, whatever came */
	/* The run's lock keeps this apart from close(), which Python can't foresee. */
	pthread_mutex_lock(&run->lock);
	if (job->opened && !fresh.failed) {
		const char *secret = sb_string_after(fresh.data);
		struct sb_text old = job->renewed;

		sb_secrets_add(&job->secrets, secret);
		sb_secrets_add(&job->secrets, sb_string_after(secret));
		job->renewed = fresh;
		job->renewals++;
		fresh = old;
	}
	pthread_mutex_unlock(&run->lock);
	sb_text_free(&fresh);
}

/* Never undone: another run, or another library, may be using libcurl. */
static void start_curl(void)
{
	curl_global_init(CURL_GLOBAL_DEFAULT);
}

static int open_job(struct sb_run *run)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct sb_s3_job *job = run->job;

	pthread_once(&once, start_curl);
	job->opened = true;
	sb_external_open(&job->queue, job->external);
	sb_secrets_add_all(&job->secrets, job->hidden.data, job->hidden.size);
	renew_credentials(run, job->credentials.data, job->credentials.size);
	if (!job->renewals) {
		sb_run_fail(run, "out of memory");
		return -1;
	}
	if (job->ca_bundle.size && !sb_trust_load(&job->trust, job->ca_bundle.data)) {
		sb_run_fail(run,
			    "ca_bundle: can't read certificates from %s; give the CA's, as PEM",
			    (const char *)job->ca_bundle.data);
		return -1;
	}
	return 0;
}

static void close_job(struct sb_run *run)
{
	struct sb_s3_job *job = run->job;

	sb_external_close(&job->queue);
	pthread_mutex_lock(&run->lock);
	job->opened = false;
	sb_text_free(&job->renewed);
	sb_text_free(&job->secrets);
	pthread_mutex_unlock(&run->lock);
	sb_trust_free(&job->trust);
}

/* Slots are numbered thread by thread, so that each thread's spread over the endpoints. */
static bool add_slots(struct sb_client *client, uint64_t count)
{
	uint64_t threads = client->worker->run->plan.threads, thread = client->worker->index;
	uint64_t total = client->job->concurrency;
	uint64_t first = total / threads * thread + sb_min(thread, total % threads);

	client->requests = calloc(count, sizeof(*client->requests));
	client->operations = calloc(count, sizeof(*client->operations));
	if (!client->requests || !client->operations)
		return false;
	while (client->slots < count) {
		unsigned slot = client->slots++;

		sb_request_init(&client->requests[slot], client, first + slot);
		TAILQ_INSERT_TAIL(&client->idle, &client->requests[slot], link);
		TAILQ_INSERT_TAIL(&client->spare, &client->operations[slot], link);
		client->idle_count++;
	}
	return true;
}

static int set_up(struct sb_client *client)
{
	const struct sb_worker *worker = client->worker;
	uint64_t slots =
		sb_share(client->job->concurrency, worker->run->plan.threads, worker->index);
	int error = sb_poller_init(&client->poller, slots);

	sb_pool_init(&client->pool, client->poller.wake);
	TAILQ_INIT(&client->idle);
	TAILQ_INIT(&client->hashing);
	TAILQ_INIT(&client->spare);
	TAILQ_INIT(&client->ready);
	client->signer.region = client->job->region.data;
	client->signer.service = "s3";
	if (error)
		return error;
	if (!sb_picker_init(&client->picker, worker) || !add_slots(client, slots) ||
	    !client->transport->attach(client))
		return -ENOMEM;
	return 0;
}

static void tear_down(struct sb_client *client)
{
	client->transport->detach(client);
	/* Its threads use the rest. If one hangs, the run is abandoned meanwhile. */
	sb_pool_free(&client->pool);
	for (unsigned slot = 0; slot < client->slots; slot++)
		sb_request_free(&client->requests[slot]);
	for (unsigned slot = 0; slot < client->slots; slot++)
		sb_operation_free(&client->operations[slot]);
	sb_poller_free(&client->poller);
	sb_picker_free(&client->picker);
	sb_signer_free(&client->signer);
	sb_text_free(&client->session_token);
	sb_text_free(&client->path);
	sb_text_free(&client->target);
	sb_text_free(&client->words);
	sb_text_free(&client->more_words);
	free(client->requests);
	free(client->operations);
}

static void work(struct sb_worker *worker)
{
	struct sb_s3_job *job = worker->run->job;
	struct sb_client client = {
		.worker = worker,
		.job = job,
		.checksum = job->checksum,
		.transport = job->external ? &sb_external_transport : &sb_curl_transport,
	};
	int error = set_up(&client);
	char reason[128];

	if (error)
		sb_run_fail(worker->run,
			    "can't set up thread %u: %s; lower `threads` or `concurrency`",
			    worker->index, strerror_r(-error, reason, sizeof(reason)));
	else
		sb_client_run(&client);
	tear_down(&client);
}

struct sb_s3_versions sb_s3_versions(void)
{
	const curl_version_info_data *curl = curl_version_info(CURLVERSION_NOW);

	return (struct sb_s3_versions){ curl->version, curl->ssl_version ? curl->ssl_version : "",
					OpenSSL_version(OPENSSL_VERSION_STRING) };
}

const struct sb_engine sb_s3_engine = {
	.name = "s3",
	.fields = fields,
	.job_size = sizeof(struct sb_s3_job),
	.check = sb_s3_check,
	.open = open_job,
	.work = work,
	.receive = renew_credentials,
	.close = close_job,
};
