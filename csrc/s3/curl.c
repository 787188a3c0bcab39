/* The native transport: our own signature, and a libcurl handle for each slot. */
#include <stdio.h>

#include "s3/client.h"

#define EMPTY_HASH "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define SMALLEST_BUFFER (16L << 10)
#define LARGEST_BUFFER (256L << 10)
/* With this much of a body to come, the socket is sure to wake us again whatever was read ahead. */
#define BULK ((uint64_t)LARGEST_BUFFER + SB_TLS_READ_AHEAD + SB_LOW_WATER)
#define HEAD_ROOM 4096
/* MinIO closes a connection that has been idle for 30 s, and AWS sooner. */
#define IDLE_SECONDS 20L
/* In place of libcurl's 300 s, which would ignore `timeout` and count a suspension. */
#define CONNECT_SECONDS 2000000L

static size_t on_read(char *out, size_t one, size_t room, void *request)
{
	size_t size = sb_request_has_trailer(request) ? sb_chunked_read(request, out, one * room)
						      : sb_body_read(request, out, one * room);

	if (size == SB_PAUSED)
		return CURL_READFUNC_PAUSE;
	return size == SB_REFUSED ? CURL_READFUNC_ABORT : size;
}

static int on_seek(void *argument, curl_off_t offset, int origin)
{
	struct sb_request *request = argument;

	if (origin != SEEK_SET || offset < 0 || (uint64_t)offset > sb_body_size(request))
		return CURL_SEEKFUNC_FAIL;
	if (sb_request_has_trailer(request) && offset)
		return CURL_SEEKFUNC_FAIL;
	if (sb_request_has_trailer(request))
		sb_chunked_rewind(request);
	request->moved = offset;
	return CURL_SEEKFUNC_OK;
}

/* Under a short timeout, every byte must be seen as it comes. */
static bool has_bulk_to_come(const struct sb_request *request)
{
	return request->step == SB_STEP_GET && request->moved && !request->is_paused &&
	       request->reply.length == request->length &&
	       request->length - request->moved >= BULK &&
	       request->client->worker->run->plan.timeout >= SB_SECOND;
}

/* A large body is taken in large pieces, but for its first and last bytes, which are timed. */
static void gather_bulk(struct sb_request *request)
{
	bool gathers = has_bulk_to_come(request);

	if (gathers == request->gathers)
		return;
	request->gathers = gathers;
	sb_tls_read_ahead(request->easy, gathers);
	if (!gathers)
		sb_poller_drop_mark(&request->client->poller, request->easy);
}

static bool is_gathering(const void *owner)
{
	const struct sb_request *request = owner;

	return request && request->gathers;
}

static size_t on_write(char *data, size_t one, size_t count, void *request)
{
	size_t size = count ? sb_body_write(request, data, one * count) : 0;

	gather_bulk(request);
	if (size == SB_PAUSED)
		return CURL_WRITEFUNC_PAUSE;
	return size == SB_REFUSED ? 0 : size;
}

static size_t on_header(char *line, size_t one, size_t count, void *request)
{
	return sb_body_write_header(request, line, one * count) ? one * count : 0;
}

/* Called for each attempt: libcurl silently sends again when a kept connection turns out dead. */
static int on_send(void *argument, char *peer, char *local, int peer_port, int local_port)
{
	struct sb_request *request = argument;

	(void)peer, (void)local, (void)peer_port, (void)local_port;
	if (request->sends && request->client->job->races)
		return CURL_PREREQFUNC_ABORT;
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
	curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, request->error);
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
	curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
	curl_easy_setopt(easy, CURLOPT_MAXAGE_CONN, IDLE_SECONDS);
	curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
	curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
	if (job->ip_version)
		curl_easy_setopt(
			easy, CURLOPT_IPRESOLVE,
			(long)(job->ip_version == 4 ? CURL_IPRESOLVE_V4 : CURL_IPRESOLVE_V6));
	curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, buffer_size(job, SB_GET));
	curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, buffer_size(job, SB_PUT));
	curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_send);
	curl_easy_setopt(easy, CURLOPT_PREREQDATA, request);
	sb_tls_configure(easy, &job->trust, job->insecure);
	sb_poller_adopt(&request->client->poller, easy);
	curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_read);
	curl_easy_setopt(easy, CURLOPT_READDATA, request);
	curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_seek);
	curl_easy_setopt(easy, CURLOPT_SEEKDATA, request);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_write);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, request);
	curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(easy, CURLOPT_HEADERDATA, request);
	request->method = NULL;
	request->upload_size = SB_UNKNOWN;
}

static bool add_handle(struct sb_request *request)
{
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

static bool attach(struct sb_client *client)
{
	client->poller.gathers = is_gathering;
	for (unsigned slot = 0; slot < client->slots; slot++)
		if (!add_handle(&client->requests[slot]))
			return false;
	return true;
}

static void detach(struct sb_client *client)
{
	for (unsigned slot = 0; slot < client->slots; slot++) {
		struct sb_request *request = &client->requests[slot];

		if (request->state == SB_REQUEST_SENT)
			curl_multi_remove_handle(client->poller.multi, request->easy);
		curl_easy_cleanup(request->easy);
		if (request->pool)
			curl_share_cleanup(request->pool);
		sb_text_free(&request->headers);
	}
}

/* A POST goes as an upload, which keeps libcurl from calling it a form. */
static void set_method(struct sb_request *request, const char *method)
{
	bool is_post = strcmp(method, "POST") == 0, uploads = is_post || strcmp(method, "PUT") == 0;
	uint64_t size =
		sb_request_has_trailer(request) ? sb_chunked_size(request) : sb_body_size(request);

	if (method != request->method) {
		curl_easy_setopt(request->easy, CURLOPT_UPLOAD, 0L);
		curl_easy_setopt(request->easy, CURLOPT_HTTPGET, 1L);
		if (uploads || strcmp(method, "HEAD") == 0)
			curl_easy_setopt(request->easy, uploads ? CURLOPT_UPLOAD : CURLOPT_NOBODY,
					 1L);
		curl_easy_setopt(request->easy, CURLOPT_CUSTOMREQUEST,
				 is_post || strcmp(method, "DELETE") == 0 ? method : NULL);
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

/* libcurl only reads the list, so its nodes and lines can be ours, and be used again. */
static bool link_headers(struct sb_request *request, const struct sb_pairs *headers)
{
	static const char left_out[] = "\0Accept:\0Expect:";
	struct sb_text *text = &request->headers;
	struct curl_slist *line = request->lines;

	for (unsigned i = 0; i < headers->count; i++) {
		sb_text_add(text, headers->items[i].name);
		sb_text_add(text, ": ");
		sb_text_add(text, headers->items[i].value);
		sb_text_add_bytes(text, "", 1);
	}
	sb_text_add(text, request->client->job->untimed ? "user-agent: storbench-setup"
							: "user-agent: storbench");
	sb_text_add_bytes(text, left_out, sizeof(left_out));
	if (text->failed)
		return false;
	for (char *at = text->data; at < text->data + text->size; at += strlen(at) + 1, line++)
		*line = (struct curl_slist){ .data = at, .next = line + 1 };
	line[-1].next = NULL;
	return true;
}

static const char *payload_hash(struct sb_request *request, char hash[SB_HASH_HEX_SIZE])
{
	if (sb_request_has_trailer(request))
		return "STREAMING-UNSIGNED-PAYLOAD-TRAILER";
	if (!sb_hash_is_signed(request))
		return sb_body_size(request) ? "UNSIGNED-PAYLOAD" : EMPTY_HASH;
	sb_hash_finish_hex(&request->hash, hash);
	return hash;
}

/* Writes the target, and Authorization as the first of the request's headers. */
static bool sign(struct sb_request *request, struct sb_message *message,
		 char hash[SB_HASH_HEX_SIZE])
{
	struct sb_client *client = request->client;
	bool is_signed;

	message->payload_hash = payload_hash(request, hash);
	sb_pairs_add(&message->headers, "x-amz-content-sha256", message->payload_hash);
	sb_pairs_add(&message->headers, "x-amz-date", client->signer.stamp);
	if (client->session_token.size)
		sb_pairs_add(&message->headers, "x-amz-security-token", client->session_token.data);
	sb_text_add(&request->headers, "Authorization: ");
	is_signed = sb_sign(&client->signer, message, &client->target, &request->headers);
	sb_text_add_bytes(&request->headers, "", 1);
	return is_signed && !client->session_token.failed;
}

static bool compose(struct sb_request *request)
{
	struct sb_client *client = request->client;
	bool is_anonymous = !*(const char *)client->job->credentials.data;
	char hash[SB_HASH_HEX_SIZE];
	struct sb_message message;

	if (!sb_request_describe(request, &message))
		return false;
	sb_pairs_add(&message.headers, "host", request->host);
	if (sb_request_has_trailer(request))
		sb_chunked_rewind(request);
	set_method(request, message.method);
	update_signer(client);
	sb_text_clear(&client->target);
	sb_text_clear(&request->headers);
	return (is_anonymous ? sb_write_target(&client->signer, &message, &client->target)
			     : sign(request, &message, hash)) &&
	       link_headers(request, &message.headers);
}

static bool send_request(struct sb_request *request)
{
	struct sb_client *client = request->client;

	request->gathers = false;
	return compose(request) &&
	       !curl_easy_setopt(request->easy, CURLOPT_REQUEST_TARGET, client->target.data) &&
	       !curl_multi_add_handle(client->poller.multi, request->easy);
}

static void withdraw(struct sb_request *request, bool went_well)
{
	curl_multi_remove_handle(request->client->poller.multi, request->easy);
	/* Before 8.17 a handle allows five resends in its whole life, unless it is reset. */
	if (!went_well || request->sends > 1) {
		curl_easy_reset(request->easy);
		configure(request);
	}
}

static enum sb_outcome outcome_of(struct sb_request *request, CURLcode code)
{
	if (code != CURLE_OK && !request->error[0])
		snprintf(request->error, sizeof(request->error), "%s", curl_easy_strerror(code));
	switch (code) {
	case CURLE_OK:
		return SB_REPLIED;
	case CURLE_OPERATION_TIMEDOUT:
		return SB_TIMED_OUT;
	case CURLE_COULDNT_RESOLVE_HOST:
	case CURLE_COULDNT_CONNECT:
		return SB_NO_CONNECTION;
	case CURLE_SSL_CONNECT_ERROR:
	case CURLE_SSL_CACERT_BADFILE:
		return SB_TLS_FAILED;
	case CURLE_OUT_OF_MEMORY: /* also when OpenSSL rejects its settings, and makes no context */
		return strncmp(request->error, "SSL", 3) ? SB_BAD_REPLY : SB_TLS_FAILED;
	case CURLE_PEER_FAILED_VERIFICATION:
		return SB_UNTRUSTED;
	case CURLE_GOT_NOTHING:
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
	case CURLE_ABORTED_BY_CALLBACK: /* on_send() refused a resend */
		return SB_RESET;
	case CURLE_PARTIAL_FILE:
		return SB_SHORT_BODY;
	default:
		return SB_BAD_REPLY;
	}
}

/* libcurl may call back at once, and reports a failure there only to this caller. */
static enum sb_outcome resume(struct sb_request *request)
{
	return outcome_of(request, curl_easy_pause(request->easy, CURLPAUSE_CONT));
}

static int wait_for_sockets(struct sb_client *client, uint64_t due)
{
	return sb_poller_wait(&client->poller, client->now, due);
}

static void flush(struct sb_client *client)
{
	sb_poller_kick(&client->poller);
}

static struct sb_request *reap(struct sb_client *client)
{
	int left;
	struct CURLMsg *message = curl_multi_info_read(client->poller.multi, &left);
	struct sb_request *request;

	if (!message)
		return NULL;
	request = sb_poller_owner(message->easy_handle);
	request->outcome = outcome_of(request, message->data.result);
	return request;
}

const struct sb_transport sb_curl_transport = {
	.attach = attach,
	.detach = detach,
	.send = send_request,
	.withdraw = withdraw,
	.resume = resume,
	.wait = wait_for_sockets,
	.flush = flush,
	.reap = reap,
};
