#include <stdlib.h>

#include "s3/client.h"

#define EMPTY_HASH "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define SMALLEST_BUFFER (16L << 10)
#define LARGEST_BUFFER (256L << 10)
#define HEAD_ROOM 4096
/* MinIO closes a connection that has been idle for 30 s, and AWS sooner. */
#define IDLE_SECONDS 20L
/* In place of libcurl's 300 s, which would ignore `timeout` and count a suspension. */
#define CONNECT_SECONDS 2000000L

/* Methods are compared by address. */
static const char get[] = "GET", put[] = "PUT", head[] = "HEAD", post[] = "POST",
		  erase[] = "DELETE";
static const char *const methods[] = {
	[SB_STEP_CONNECT] = head, [SB_STEP_GET] = get,	[SB_STEP_PUT] = put,
	[SB_STEP_HEAD] = head,	  [SB_STEP_LIST] = get, [SB_STEP_DELETE] = erase,
	[SB_STEP_CREATE] = post,  [SB_STEP_PART] = put, [SB_STEP_COMPLETE] = post,
	[SB_STEP_ABORT] = erase,
};

/* Called for each attempt: libcurl silently sends again when a kept connection turns out dead. */
static int on_send(void *argument, char *peer, char *local, int peer_port, int local_port)
{
	struct sb_request *request = argument;

	(void)peer, (void)local, (void)peer_port, (void)local_port;
	request->client->resends += request->sends++ > 0;
	return CURL_PREREQFUNC_OK;
}

/* Before 8.7 libcurl allocates its buffers for each request, so they fit the objects. */
static long buffer_size(const struct sb_s3_job *job, enum sb_verb verb)
{
	uint64_t body = sb_verb_plan(job, verb)->weight ? job->largest : 0;

	return (long)sb_max(SMALLEST_BUFFER, sb_min(body + HEAD_ROOM, LARGEST_BUFFER));
}

static void configure(struct sb_request *request)
{
	const struct sb_s3_job *job = request->client->job;
	CURL *easy = request->easy;

	curl_easy_setopt(easy, CURLOPT_PRIVATE, request);
	curl_easy_setopt(easy, CURLOPT_SHARE, request->pool);
	curl_easy_setopt(easy, CURLOPT_URL, request->url);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, request->lines);
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, request->curl_error);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
	curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, IDLE_SECONDS);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, buffer_size(job, SB_GET));
	curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, buffer_size(job, SB_PUT));
	curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_send);
	curl_easy_setopt(easy, CURLOPT_PREREQDATA, request);
	sb_trust_apply(&job->trust, easy);
	sb_poller_adopt(&request->client->poller, easy);
	sb_body_attach(request);
	request->method = NULL;
	request->upload_size = SB_UNKNOWN;
}

bool sb_request_init(struct sb_request *request, struct sb_client *client, uint64_t number)
{
	const char *next = client->job->endpoints.data;

	request->client = client;
	request->endpoint = number % client->job->endpoint_count;
	for (unsigned i = 0; i <= request->endpoint; i++) {
		request->url = next;
		request->host = sb_string_after(request->url);
		request->bucket_path = sb_string_after(request->host);
		next = sb_string_after(request->bucket_path);
	}
	request->easy = curl_easy_init();
	request->pool = curl_share_init();
	/*
	 * A pool of its own: libcurl searches a common one from end to end for every request.
	 * And its own look-ups, which spreads the connections over a name's addresses.
	 */
	if (!request->easy || !request->pool ||
	    curl_share_setopt(request->pool, CURLSHOPT_SHARE, CURL_LOCK_DATA_CONNECT) ||
	    curl_share_setopt(request->pool, CURLSHOPT_SHARE, CURL_LOCK_DATA_DNS))
		return false;
	configure(request);
	return true;
}

void sb_request_free(struct sb_request *request)
{
	if (request->state == SB_REQUEST_SENT)
		sb_request_withdraw(request, true);
	curl_easy_cleanup(request->easy);
	if (request->pool)
		curl_share_cleanup(request->pool);
	sb_text_free(&request->headers);
	free(request->chunk.data);
	free(request->gathered.data);
}

/* A POST goes as an upload, which keeps libcurl from calling it a form. */
static void set_method(struct sb_request *request, const char *method)
{
	bool uploads = method == put || method == post;
	uint64_t size = sb_body_size(request);

	if (method != request->method) {
		curl_easy_setopt(request->easy, CURLOPT_UPLOAD, 0L);
		curl_easy_setopt(request->easy, CURLOPT_HTTPGET, 1L);
		if (uploads || method == head)
			curl_easy_setopt(request->easy, uploads ? CURLOPT_UPLOAD : CURLOPT_NOBODY,
					 1L);
		curl_easy_setopt(request->easy, CURLOPT_CUSTOMREQUEST,
				 method == post || method == erase ? method : NULL);
		request->method = method;
	}
	if (uploads && size != request->upload_size)
		curl_easy_setopt(request->easy, CURLOPT_INFILESIZE_LARGE,
				 (curl_off_t)(request->upload_size = size));
}

static void update_signer(struct sb_client *client)
{
	struct sb_s3_job *job = client->job;

	if (client->renewals != atomic_load_explicit(&job->renewals, memory_order_relaxed)) {
		const char *secret;

		pthread_mutex_lock(&client->worker->run->lock);
		client->renewals = job->renewals;
		secret = sb_string_after(job->renewed.data);
		sb_signer_set_credentials(&client->signer, job->renewed.data, secret);
		sb_text_clear(&client->session_token);
		sb_text_add(&client->session_token, sb_string_after(secret));
		pthread_mutex_unlock(&client->worker->run->lock);
	}
	sb_signer_set_time(&client->signer, time(NULL) + (time_t)job->clock_shift);
}

static const char *path_of(const struct sb_request *request)
{
	struct sb_text *path = &request->client->path;

	sb_text_clear(path);
	sb_text_add(path, request->bucket_path);
	if (request->step != SB_STEP_CONNECT && request->step != SB_STEP_LIST) {
		sb_text_add(path, "/");
		sb_task_add_key(&request->operation->task, path);
	}
	return path->size ? path->data : "/";
}

/* A request spells out at most one number or range, so they all share the same scratch. */
static const char *spell(const struct sb_request *request, uint64_t number)
{
	sb_text_clear(&request->client->words);
	sb_text_add_number(&request->client->words, number, 1);
	return sb_text_string(&request->client->words);
}

static const char *spell_range(const struct sb_request *request)
{
	struct sb_text *words = &request->client->words;

	sb_text_clear(words);
	sb_text_add(words, "bytes=");
	sb_text_add_number(words, request->offset, 1);
	sb_text_add(words, "-");
	sb_text_add_number(words, request->offset + request->length - 1, 1);
	return sb_text_string(words);
}

static void add_query(const struct sb_request *request, struct sb_pairs *query)
{
	const struct sb_operation *operation = request->operation;

	if (request->step == SB_STEP_LIST) {
		if (operation->token.size)
			sb_pairs_add(query, "continuation-token", operation->token.data);
		sb_pairs_add(query, "encoding-type", "url");
		sb_pairs_add(query, "list-type", "2");
		sb_pairs_add(query, "max-keys", spell(request, request->client->job->page_size));
		sb_pairs_add(query, "prefix", operation->task.prefix);
	} else if (request->step == SB_STEP_CREATE) {
		sb_pairs_add(query, "uploads", "");
	} else if (request->step > SB_STEP_CREATE) {
		if (request->step == SB_STEP_PART)
			sb_pairs_add(query, "partNumber", spell(request, request->part + 1));
		sb_pairs_add(query, "uploadId", sb_text_string(&operation->token));
	}
}

static void add_headers(const struct sb_request *request, struct sb_message *message)
{
	const struct sb_client *client = request->client;
	enum sb_step step = request->step;
	const char *detail = step == SB_STEP_CONNECT ? NULL : request->operation->task.detail;
	struct sb_pairs *headers = &message->headers;

	if (detail && *detail && (step == SB_STEP_PUT || step == SB_STEP_CREATE))
		sb_pairs_add(headers, "content-type", detail);
	sb_pairs_add(headers, "host", request->host);
	if (detail && *detail && step == SB_STEP_GET)
		sb_pairs_add(headers, "if-match", detail);
	if (sb_request_is_ranged(request))
		sb_pairs_add(headers, "range", spell_range(request));
	sb_pairs_add(headers, "x-amz-content-sha256", message->payload_hash);
	sb_pairs_add(headers, "x-amz-date", client->signer.stamp);
	if (client->session_token.size)
		sb_pairs_add(headers, "x-amz-security-token", client->session_token.data);
}

/* libcurl only reads the list, so its nodes and lines can be ours, and be used again. */
static bool link_headers(struct sb_request *request, const struct sb_pairs *headers)
{
	static const char fixed[] = "\0user-agent: storbench\0Accept:\0Expect:";
	struct sb_text *text = &request->headers;
	struct curl_slist *line = request->lines;

	for (unsigned i = 0; i < headers->count; i++) {
		sb_text_add_bytes(text, "", 1);
		sb_text_add(text, headers->items[i].name);
		sb_text_add(text, ": ");
		sb_text_add(text, headers->items[i].value);
	}
	sb_text_add_bytes(text, fixed, sizeof(fixed));
	if (text->failed)
		return false;
	for (char *at = text->data; at < text->data + text->size; at += strlen(at) + 1, line++)
		*line = (struct curl_slist){ .data = at, .next = line + 1 };
	line[-1].next = NULL;
	return true;
}

static bool compose(struct sb_request *request)
{
	struct sb_client *client = request->client;
	struct sb_message message = {
		methods[request->step], path_of(request), EMPTY_HASH, { 0 }, { 0 }
	};
	char hash[SB_HASH_HEX_SIZE];

	if (sb_hash_is_wanted(request)) {
		sb_hash_finish_hex(&request->hash, hash);
		message.payload_hash = hash;
	} else if (sb_body_size(request)) {
		message.payload_hash = "UNSIGNED-PAYLOAD";
	}
	update_signer(client);
	add_query(request, &message.query);
	add_headers(request, &message);
	set_method(request, message.method);
	sb_text_clear(&client->target);
	sb_text_clear(&request->headers);
	sb_text_add(&request->headers, "Authorization: ");
	return sb_sign(&client->signer, &message, &client->target, &request->headers) &&
	       link_headers(request, &message.headers) && !client->path.failed &&
	       !client->words.failed && !client->session_token.failed;
}

void sb_request_reset(struct sb_request *request)
{
	request->moved = request->first_byte = request->head_size = request->xml_size = 0;
	request->sends = request->file_error = 0;
	request->overran = request->is_paused = false;
	request->too_long = NULL;
	request->comparison = (struct sb_comparison){ 0 };
	sb_reply_reset(&request->reply);
}

bool sb_request_send(struct sb_request *request)
{
	struct sb_client *client = request->client;

	request->chunk.size = request->gathered.size = 0;
	if (!compose(request) ||
	    curl_easy_setopt(request->easy, CURLOPT_REQUEST_TARGET, client->target.data) ||
	    curl_multi_add_handle(client->poller.multi, request->easy))
		return false;
	sb_request_restart_timeout(request);
	request->state = SB_REQUEST_SENT;
	client->unsent = true;
	return true;
}

void sb_request_withdraw(struct sb_request *request, bool went_well)
{
	curl_multi_remove_handle(request->client->poller.multi, request->easy);
	request->state = SB_REQUEST_IDLE;
	/* Before 8.17 a handle allows five resends in its whole life, unless it is reset. */
	if (!went_well || request->sends > 1) {
		curl_easy_reset(request->easy);
		configure(request);
	}
}
