#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "s3/client.h"
#include "s3/redact.h"

#define MOST_PAGES 100000

#define CHECK_STORE "check the store"
#define CHECK_PORT "check http or https, the port"
#define RAISE_TIMEOUT "check the store, or raise `timeout` if it is that slow"
#define CHECK_ACCESS "check the credentials and the bucket's policy"
#define CHECK_KEY "check the key that `sse` names"
#define ASK_ADMIN "the user or the bucket is suspended: ask the store's administrator"
#define MAKE_ROOM "free some space, or use fewer or smaller objects"
#define RUN_AGAIN "run again when nothing else is writing to it"
#define KEEP_ENCODED "give the object Cache-Control: no-transform, or leave it out"
#define DISTRUST "don't trust this store, unless something else wrote to it"

/* Faults that no wait will heal, by status or by code. */
static const struct {
	unsigned status;
	const char *code, *remedy;
} fatal_faults[] = {
	{ 0, "XMinioStorageFull", MAKE_ROOM },
	{ 0, "XMinioAdminBucketQuotaExceeded", MAKE_ROOM },
	{ 0, "QuotaExceeded", MAKE_ROOM },
	{ 0, "NoSuchBucket", "check the bucket's name, or create it first" },
	{ 0, "BucketNotEmpty", "remove what else was put in it" },
	{ 0, "InvalidAccessKeyId", "check the access key" },
	{ 0, "SignatureDoesNotMatch", "check the secret key" },
	{ 0, "ExpiredToken", "use credentials that last, or that can be renewed" },
	{ 0, "InvalidToken", CHECK_ACCESS },
	{ 0, "RequestTimeTooSkewed", "set this machine's clock" },
	{ 0, "AuthorizationHeaderMalformed", "check the region" },
	{ 0, "InvalidRegionName", "check the region: R2 takes `region=auto`" },
	{ 0, "InvalidObjectState", "the object is archived: restore it first, or leave it out" },
	{ 0, "ObjectLockedByBucketPolicy",
	  "a lock rule of the bucket holds it: use another prefix" },
	{ 0, "UserSuspended", ASK_ADMIN },
	{ 0, "BucketSuspended", ASK_ADMIN },
	{ 0, "InvalidStorageClass", "check `storage_class`" },
	{ 0, "kms:KeyNotFound", CHECK_KEY },
	{ 0, "KMS.NotFoundException", CHECK_KEY },
	{ 301, NULL, "check the region and the endpoint" },
	{ 401, NULL, CHECK_ACCESS },
	{ 403, NULL, CHECK_ACCESS },
	{ 507, NULL, MAKE_ROOM },
};

static __attribute__((format(printf, 4, 5))) bool
set_fault(struct sb_fault *fault, const char *kind, const char *remedy, const char *format, ...)
{
	va_list arguments;

	snprintf(fault->kind, sizeof(fault->kind), "%s", kind);
	va_start(arguments, format);
	vsnprintf(fault->detail, sizeof(fault->detail), format, arguments);
	va_end(arguments);
	fault->remedy = remedy;
	fault->retryable = fault->fatal = false;
	return true;
}

void sb_fault_of_file(const struct sb_task *task, int error, struct sb_fault *fault)
{
	char reason[128];

	if (error == SB_FILE_CHANGED)
		set_fault(fault, "changed", RUN_AGAIN, "%s changed meanwhile", task->path);
	else
		set_fault(fault, "local file", "check the path and its free space", "%s: %s",
			  task->path, strerror_r(-error, reason, sizeof(reason)));
}

/* For a fault that quotes the server. */
static void redact(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_client *client = request->client;

	pthread_mutex_lock(&client->worker->run->lock);
	sb_redact(fault->kind, sizeof(fault->kind), &client->job->secrets);
	sb_redact(fault->detail, sizeof(fault->detail), &client->job->secrets);
	pthread_mutex_unlock(&client->worker->run->lock);
}

/* Google Cloud Storage and R2 answer 429 to a second write of a key within a second. */
static bool may_be_key_limit(const struct sb_request *request)
{
	const struct sb_task *task = &request->operation->task;

	if (task->key || (task->verb != SB_PUT && task->verb != SB_DELETE))
		return false;
	return request->reply.status == 429 ||
	       (request->reply.status == 503 && task->content.version > 1);
}

/* For a fault that a healthy store has now and then. */
static const char *transient_remedy(const struct sb_request *request)
{
	const struct sb_client *client = request->client;
	unsigned status = request->reply.status;

	if (!request->operation || client->job->retries)
		return CHECK_STORE;
	if (client->job->files)
		return "check the store, or raise `retries`";
	if (may_be_key_limit(request))
		return "some stores allow one write per key per second: raise `objects`, lower the "
		       "load, or allow such errors with max_error_rate";
	if (status == 429 || status == 503)
		return "the store is busy: lower the load, or allow such errors with max_error_rate";
	if (client->worker->run->plan.max_error_rate > 0)
		return CHECK_STORE;
	return "a healthy store fails a few requests too: to count them and go on, set "
	       "max_error_rate, such as 0.1%";
}

/* A store says only that it denies a request, so this names all that the request needs. */
static const char *denial_remedy(const struct sb_request *request)
{
	static const char *const to_list[SB_LISTINGS] = {
		[SB_OBJECTS] = CHECK_ACCESS ": this needs s3:ListBucket",
		[SB_VERSIONS] = CHECK_ACCESS ": this needs s3:ListBucketVersions",
		[SB_UPLOADS] = CHECK_ACCESS ": this needs s3:ListBucketMultipartUploads",
	};

	if (strcasestr(request->reply.message, "cap exceeded")) /* Backblaze B2 */
		return "raise the account's cap, or use fewer or smaller objects";
	switch (request->step) {
	case SB_STEP_CUSTOM: /* its maker knows the right */
		return CHECK_ACCESS;
	case SB_STEP_GET:
	case SB_STEP_HEAD:
		return CHECK_ACCESS ": this needs s3:GetObject";
	case SB_STEP_LIST:
		return to_list[request->client->job->listing];
	case SB_STEP_DELETE:
	case SB_STEP_DELETE_BATCH:
		return CHECK_ACCESS ": this needs s3:DeleteObject";
	case SB_STEP_ABORT:
		return CHECK_ACCESS ": this needs s3:AbortMultipartUpload";
	case SB_STEP_PART:
	case SB_STEP_COMPLETE:
		return "the upload began, but a policy that demands a header can deny the parts, "
		       "which lack it: put objects whole, or change the policy";
	default:
		return CHECK_ACCESS ": this needs s3:PutObject, and any header that the policy "
				    "demands: `sse` sends x-amz-server-side-encryption, and "
				    "`headers` others";
	}
}

/* A store that lacks a feature seldom says which option asked for it. */
static const char *rejected_put_remedy(const struct sb_request *request)
{
	enum sb_algorithm checksum = request->client->checksum;

	if (checksum && checksum != SB_MD5)
		return "not every store takes this checksum: try `checksum=md5`, or check the store";
	if (request->client->job->headers.size)
		return "check that the store supports what `sse`, storage_class and `headers` ask for";
	return CHECK_STORE;
}

static bool refused(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;
	unsigned status = reply->status;
	char kind[sizeof(fault->kind)];

	snprintf(kind, sizeof(kind), "%u%s%s", status, reply->code[0] ? " " : "", reply->code);
	set_fault(fault, kind, CHECK_STORE, "%s", reply->message);
	redact(request, fault);
	if (status == 403 && (!reply->code[0] || strcmp(reply->code, "AccessDenied") == 0)) {
		fault->remedy = denial_remedy(request);
		return fault->fatal = true;
	}
	for (size_t i = 0; i < sizeof(fatal_faults) / sizeof(*fatal_faults); i++) {
		const char *code = fatal_faults[i].code;

		if (code ? strcmp(code, reply->code) == 0 : fatal_faults[i].status == status) {
			fault->remedy = fatal_faults[i].remedy;
			return fault->fatal = true;
		}
	}
	fault->retryable = (status >= 500 && status != 501) || status == 429 || status == 408 ||
			   status == 200 || strcmp(reply->code, "RequestTimeout") == 0;
	if (fault->retryable)
		fault->remedy = transient_remedy(request);
	else if (!reply->code[0] && request->client->job->untimed)
		fault->remedy = CHECK_PORT " and the bucket's name";
	else if ((status == 400 || status == 501) &&
		 (request->step == SB_STEP_PUT || request->step == SB_STEP_CREATE))
		fault->remedy = rejected_put_remedy(request);
	return true;
}

void sb_fault_of_key(const struct sb_request *request, const struct sb_key_error *error,
		     struct sb_fault *fault)
{
	bool is_denied = strcmp(error->code, "AccessDenied") == 0;
	char kind[sizeof(fault->kind)];

	snprintf(kind, sizeof(kind), "%u %s", request->reply.status, error->code);
	set_fault(fault, kind, is_denied ? denial_remedy(request) : transient_remedy(request),
		  "for %" PRIu64 " of the batch that begins with this key", error->count);
	redact(request, fault);
}

bool sb_fault_is_missing_checksum(const struct sb_request *request)
{
	const struct sb_reply *reply = &request->reply;

	if (!sb_request_sends_object(request) || request->checksum.algorithm ||
	    reply->status != 400)
		return false;
	return strcmp(reply->code, "MissingContentMD5") == 0 ||
	       (strcasestr(reply->message, "Content-MD5") && strstr(reply->message, "required"));
}

static double timeout_seconds(const struct sb_request *request)
{
	return (double)request->client->worker->run->plan.timeout / SB_SECOND;
}

static bool timed_out(const struct sb_request *request, struct sb_fault *fault)
{
	if (request->heard > request->paid_until)
		set_fault(fault, "timeout", RAISE_TIMEOUT,
			  "%s was too slow: the request fell %g s behind a pace of 1 kB/s",
			  request->host, timeout_seconds(request));
	else
		set_fault(fault, "timeout", RAISE_TIMEOUT, "%s was silent for %g s", request->host,
			  timeout_seconds(request));
	return fault->retryable = true;
}

/* Untimed requests are the first to reach a store, so they find the mistakes in its address. */
static const char *connection_remedy(const struct sb_request *request, enum sb_outcome outcome)
{
	if (outcome == SB_CLIENT_FAILED)
		return "try `client=native`";
	if (!request->client->job->untimed)
		return outcome == SB_RESET || outcome == SB_SHORT_BODY ? transient_remedy(request)
								       : CHECK_STORE;
	if (outcome == SB_TLS_FAILED || outcome == SB_UNTRUSTED)
		return "check http or https, or give ca_bundle for a private CA";
	return CHECK_PORT ", and that the server is running";
}

static bool broke_off(const struct sb_request *request, enum sb_outcome outcome,
		      struct sb_fault *fault)
{
	static const char *const kinds[SB_OUTCOMES] = {
		[SB_NO_CONNECTION] = "connect", [SB_TLS_FAILED] = "tls",
		[SB_UNTRUSTED] = "tls",		[SB_RESET] = "reset",
		[SB_SHORT_BODY] = "short body", [SB_BAD_REPLY] = "bad reply",
		[SB_CLIENT_FAILED] = "client",
	};
	const char *said = request->error[0] ? request->error : "the body ended early";

	if (outcome == SB_TIMED_OUT)
		return timed_out(request, fault);
	set_fault(fault, kinds[outcome], connection_remedy(request, outcome), "%s",
		  request->too_long ? request->too_long : said);
	redact(request, fault);
	fault->fatal = outcome == SB_CLIENT_FAILED;
	fault->retryable = outcome != SB_UNTRUSTED && !fault->fatal;
	return true;
}

static bool bad_reply(struct sb_fault *fault, const char *what)
{
	set_fault(fault, "bad reply", CHECK_STORE, "%s", what);
	return fault->retryable = true;
}

static bool wrong_size(const struct sb_request *request, uint64_t size, uint64_t wanted,
		       struct sb_fault *fault)
{
	const struct sb_s3_job *job = request->client->job;
	const char *kind = job->files ? "changed" : "wrong size";

	return set_fault(fault, job->verify ? "corrupt" : kind, job->verify ? DISTRUST : RUN_AGAIN,
			 "it has %s%" PRIu64 " bytes, not %" PRIu64,
			 size == SB_UNKNOWN ? "over " : "", size == SB_UNKNOWN ? wanted : size,
			 wanted);
}

/* Stores differ in whether they quote an ETag. */
static bool is_same_etag(const char *a, const char *b)
{
	size_t size;

	a += *a == '"';
	b += *b == '"';
	size = strcspn(a, "\"");
	return size == strcspn(b, "\"") && memcmp(a, b, size) == 0;
}

static bool is_weak(const char *etag)
{
	return strncmp(etag, "W/", 2) == 0;
}

/* A weak ETag names the same object in another encoding. */
static bool has_other_etag(const struct sb_request *request)
{
	const char *wanted = request->operation->task.detail, *etag = request->reply.etag;

	return wanted && *wanted && *etag &&
	       !is_same_etag(is_weak(wanted) ? wanted + 2 : wanted,
			     is_weak(etag) ? etag + 2 : etag);
}

static bool has_changed(const struct sb_request *request)
{
	const char *wanted = request->operation->task.detail;

	if (request->reply.status == 412)
		return wanted && *wanted;
	return sb_request_has_status_ok(request) && has_other_etag(request);
}

/* A store that decompresses an object gives it another size and ETag, and ignores a range. */
static bool find_in_encoding(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;
	bool succeeds = sb_request_has_status_ok(request);
	bool differs =
		request->overran || (reply->length != SB_UNKNOWN && request->step == SB_STEP_GET &&
				     reply->length != request->length);

	if (reply->is_stored_gzip && !reply->is_encoded && (succeeds || reply->status == 412))
		return set_fault(fault, "encoding", KEEP_ENCODED,
				 "it is stored with Content-Encoding: gzip, and the store "
				 "decompresses it");
	if (!succeeds || !request->operation->task.key)
		return false;
	if (!reply->is_encoded && request->overran && reply->length == SB_UNKNOWN &&
	    !has_other_etag(request))
		return set_fault(
			fault, "encoding", KEEP_ENCODED,
			"it arrives larger than it is listed, as when a store decompresses "
			"an object that has Content-Encoding: gzip");
	if (reply->is_encoded && (differs || is_weak(reply->etag)) && !has_other_etag(request))
		return set_fault(fault, "encoding",
				 "turn off compression in the store or its proxy",
				 "it arrives with a Content-Encoding that it is not stored with");
	return false;
}

static bool find_in_checksum(const struct sb_request *request, struct sb_fault *fault)
{
	enum sb_algorithm algorithm = request->checksum.algorithm;
	char found[SB_CHECKSUM_SIZE];

	if (!algorithm ||
	    strcmp(sb_checksum_encode(&request->checksum, found), request->reply.checksum) == 0)
		return false;
	set_fault(fault, "checksum", "check the store, and the network path to it",
		  "the body does not have the %s that the store sent with it",
		  sb_algorithms[algorithm].name);
	return fault->retryable = true;
}

static bool find_in_get(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_task *task = &request->operation->task;
	const struct sb_reply *reply = &request->reply;
	bool ranged = sb_request_is_ranged(request);
	char evidence[128];

	if (reply->status != (ranged ? 206 : 200) ||
	    (ranged && reply->range_start != request->offset))
		return bad_reply(fault, "the reply is not the range that was asked for");
	if (request->comparison.differs) {
		const char *kind = sb_content_diagnose(&task->content, &request->comparison,
						       evidence, sizeof(evidence));

		return set_fault(fault, kind, DISTRUST, "%s", evidence);
	}
	if (ranged && reply->range_total != SB_UNKNOWN && reply->range_total != task->size)
		return wrong_size(request, reply->range_total, task->size, fault);
	if (request->overran)
		return wrong_size(request, reply->length, request->length, fault);
	if (request->moved == request->length)
		return find_in_checksum(request, fault);
	if (reply->length == SB_UNKNOWN)
		return broke_off(request, SB_SHORT_BODY, fault);
	return wrong_size(request, request->moved, request->length, fault);
}

/* A page may be empty, and a prefix may hold any number of keys, so time bounds a timed listing. */
static bool find_endless_listing(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_operation *operation = request->operation;
	const struct sb_client *client = request->client;
	uint64_t timeout = client->worker->run->plan.timeout;

	if (client->job->untimed)
		return operation->pages + 1 >= MOST_PAGES &&
		       set_fault(fault, "endless", "use a narrower prefix",
				 "it has over 100,000 pages");
	if (!request->reply.keys && client->awake - operation->last_key > timeout)
		return set_fault(fault, "timeout", RAISE_TIMEOUT,
				 "the listing gave only empty pages for %g s",
				 timeout_seconds(request));
	if (!client->job->listed &&
	    (client->awake - operation->list_began) / SB_LONGEST_TIMEOUTS > timeout)
		return set_fault(fault, "timeout", "list a smaller prefix, or raise `timeout`",
				 "the listing had not ended after %" PRIu64 " keys and %g s",
				 operation->keys, SB_LONGEST_TIMEOUTS * timeout_seconds(request));
	return false;
}

static bool is_new_position(const struct sb_request *request)
{
	const struct sb_operation *operation = request->operation;
	const struct sb_reply *reply = &request->reply;

	return reply->token[0] && (strcmp(reply->token, sb_text_string(&operation->token)) != 0 ||
				   strcmp(reply->marker, sb_text_string(&operation->marker)) != 0);
}

/* How many keys the listing must give, or 0 if any number. */
static uint64_t keys_wanted(const struct sb_request *request)
{
	const struct sb_s3_job *job = request->client->job;
	uint64_t directory = request->operation->task.directory;

	return directory ? sb_share(job->listed, job->prefixes, directory - 1) : job->listed;
}

static bool find_in_listing(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;
	const struct sb_s3_job *job = request->client->job;
	uint64_t keys = request->operation->keys + reply->keys, wanted = keys_wanted(request);
	bool more = sb_listing_goes_on(request);

	/* Stores differ in what they call the other listings, but all begin with "List". */
	if (!sb_reply_is(reply, job->listing == SB_OBJECTS ? "ListBucketResult" : reply->root) ||
	    strncmp(reply->root, "List", 4) != 0)
		return bad_reply(fault, "the reply is not a whole listing");
	if (more && !is_new_position(request) && job->untimed)
		return set_fault(fault, "endless", CHECK_STORE,
				 "a page has no new continuation token");
	if (more && !is_new_position(request))
		return bad_reply(fault, "the listing does not say where it goes on");
	if (wanted && (more ? keys > wanted : keys != wanted))
		return set_fault(fault, "wrong count", CHECK_STORE,
				 "the listing has %" PRIu64 " keys, not %" PRIu64, keys, wanted);
	return more && find_endless_listing(request, fault);
}

static bool accounts_for_batch(const struct sb_request *request)
{
	const struct sb_reply *reply = &request->reply;
	uint64_t keys = reply->keys;

	for (unsigned i = 0; i < reply->key_error_count; i++)
		keys += reply->key_errors[i].count;
	return sb_reply_is(reply, "DeleteResult") && keys == request->operation->task.count;
}

/* If some keys went, Python lists the rest and asks again. If none did, the store needs a pause. */
static bool find_throttled_batch(const struct sb_request *request, struct sb_fault *fault)
{
	static const char *const busy_codes[] = { "SlowDown", "InternalError", "ServiceUnavailable",
						  "TooManyRequests" };
	const struct sb_key_error *throttled = NULL, *errors = request->reply.key_errors;
	uint64_t failed = 0;

	for (unsigned i = 0; i < request->reply.key_error_count; i++) {
		failed += errors[i].count;
		for (size_t n = 0; n < sizeof(busy_codes) / sizeof(*busy_codes); n++)
			if (strcmp(errors[i].code, busy_codes[n]) == 0)
				throttled = &errors[i];
	}
	if (!throttled || failed < request->operation->task.count)
		return false;
	set_fault(fault, "", CHECK_STORE, "no key of a batch was deleted");
	snprintf(fault->kind, sizeof(fault->kind), "%u %s", request->reply.status, throttled->code);
	return fault->retryable = true;
}

static bool find_in_success(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;
	uint64_t size = request->operation->task.size;

	if (request->step != SB_STEP_GET && request->moved != sb_body_size(request))
		return bad_reply(fault, "the store accepted a body before it was all sent");
	switch (request->step) {
	case SB_STEP_GET:
		return find_in_get(request, fault);
	case SB_STEP_LIST:
		return find_in_listing(request, fault);
	case SB_STEP_HEAD:
		return !request->client->job->untimed && reply->length != SB_UNKNOWN &&
		       reply->length != size && wrong_size(request, reply->length, size, fault);
	case SB_STEP_DELETE_BATCH:
		if (request->client->job->untimed)
			return find_throttled_batch(request, fault);
		return !accounts_for_batch(request) &&
		       bad_reply(fault, "the reply does not give the outcome of each key");
	case SB_STEP_PART:
		return !reply->etag[0] && bad_reply(fault, "the part got no ETag");
	case SB_STEP_CREATE:
		return !(sb_reply_is(reply, "InitiateMultipartUploadResult") && reply->token[0]) &&
		       bad_reply(fault, "the upload got no id");
	case SB_STEP_COMPLETE:
		return !sb_reply_is(reply, "CompleteMultipartUploadResult") &&
		       bad_reply(fault, "the reply does not say that the upload is complete");
	default:
		return false;
	}
}

bool sb_fault_find(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;
	enum sb_outcome outcome = request->outcome;

	if (request->step == SB_STEP_CONNECT)
		return outcome != SB_REPLIED && broke_off(request, outcome, fault);
	if (request->too_long && request->client->job->untimed)
		return set_fault(fault, "too large", CHECK_STORE, "%s", request->too_long);
	if (request->file_error) {
		sb_fault_of_file(&request->operation->task, request->file_error, fault);
		return true;
	}
	if ((request->step == SB_STEP_GET || request->step == SB_STEP_HEAD) &&
	    !request->client->job->untimed && find_in_encoding(request, fault))
		return true;
	if (request->step == SB_STEP_GET && has_changed(request))
		return set_fault(fault, "changed", RUN_AGAIN, "the object changed meanwhile");
	if (request->step == SB_STEP_GET && request->client->job->verify &&
	    strcmp(reply->code, "NoSuchKey") == 0)
		return set_fault(fault, "stale", DISTRUST, "it was put, and is not there");
	/* A store that refuses an upload may hang up on it: its answer says more than the reset. */
	if (sb_request_is_refused(request))
		return refused(request, fault);
	if (outcome != SB_REPLIED && !request->overran)
		return broke_off(request, outcome, fault);
	if (!sb_request_has_status_ok(request))
		return bad_reply(fault, "the reply has no status");
	return find_in_success(request, fault);
}
