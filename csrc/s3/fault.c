#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "s3/client.h"

#define CHECK_STORE "check the store"
#define CHECK_ACCESS "check the credentials and the bucket's policy"
#define MAKE_ROOM "free some space, or use fewer or smaller objects"
#define RUN_AGAIN "run again when nothing else is writing to it"
#define DISTRUST "don't trust this store, unless something else wrote to it"

/* Faults that no wait will heal, by status or by code. */
static const struct {
	unsigned status;
	const char *code, *remedy;
} final_faults[] = {
	{ 0, "XMinioStorageFull", MAKE_ROOM },
	{ 0, "XMinioAdminBucketQuotaExceeded", MAKE_ROOM },
	{ 0, "QuotaExceeded", MAKE_ROOM },
	{ 0, "NoSuchBucket", "create the bucket again" },
	{ 0, "ExpiredToken", "use credentials that last, or that can be renewed" },
	{ 0, "InvalidToken", CHECK_ACCESS },
	{ 0, "RequestTimeTooSkewed", "set this machine's clock" },
	{ 0, "AuthorizationHeaderMalformed", "check the region" },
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
	fault->passing = fault->final = false;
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

static bool refused(const struct sb_reply *reply, struct sb_fault *fault)
{
	unsigned status = reply->status;
	char kind[sizeof(fault->kind)];

	snprintf(kind, sizeof(kind), "%u%s%s", status, reply->code[0] ? " " : "", reply->code);
	set_fault(fault, kind, CHECK_STORE, "%s", reply->message);
	for (size_t i = 0; i < sizeof(final_faults) / sizeof(*final_faults); i++) {
		const char *code = final_faults[i].code;

		if (code ? strcmp(code, reply->code) == 0 : final_faults[i].status == status) {
			fault->remedy = final_faults[i].remedy;
			return fault->final = true;
		}
	}
	fault->passing = (status >= 500 && status != 501) || status == 429 || status == 408 ||
			 status == 200 || strcmp(reply->code, "RequestTimeout") == 0;
	return true;
}

static const char *transport_kind(CURLcode code)
{
	switch (code) {
	case CURLE_COULDNT_RESOLVE_HOST:
	case CURLE_COULDNT_CONNECT:
		return "connect";
	case CURLE_PARTIAL_FILE:
		return "short body";
	case CURLE_GOT_NOTHING:
	case CURLE_SEND_ERROR:
	case CURLE_RECV_ERROR:
		return "reset";
	case CURLE_SSL_CONNECT_ERROR:
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
		return "tls";
	default:
		return "bad reply";
	}
}

static bool broke_off(const struct sb_request *request, CURLcode code, struct sb_fault *fault)
{
	double timeout = (double)request->client->worker->run->plan.timeout / SB_SECOND;

	if (code == CURLE_OPERATION_TIMEDOUT)
		set_fault(fault, "timeout", "check the store, or raise timeout if it is that slow",
			  "%s was silent for %g s", request->host, timeout);
	else
		set_fault(fault, transport_kind(code), CHECK_STORE, "%s",
			  request->curl_error[0] ? request->curl_error : curl_easy_strerror(code));
	fault->passing = code != CURLE_PEER_FAILED_VERIFICATION;
	return true;
}

static bool bad_reply(struct sb_fault *fault, const char *what)
{
	set_fault(fault, "bad reply", CHECK_STORE, "%s", what);
	return fault->passing = true;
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

static bool has_changed(const struct sb_request *request)
{
	const char *etag = request->operation->task.detail;

	return etag && *etag &&
	       (request->reply.status == 412 ||
		(sb_request_has_status_ok(request) && request->reply.etag[0] &&
		 !is_same_etag(etag, request->reply.etag)));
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
		return false;
	if (reply->length == SB_UNKNOWN)
		return broke_off(request, CURLE_PARTIAL_FILE, fault);
	return wrong_size(request, request->moved, request->length, fault);
}

static bool find_in_listing(const struct sb_request *request, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;
	uint64_t keys = request->operation->keys + reply->keys;
	uint64_t wanted = request->client->job->listed;
	bool more = strcmp(reply->truncated, "true") == 0;

	if (!sb_reply_is(reply, "ListBucketResult"))
		return bad_reply(fault, "the reply is not a whole listing");
	if (more && (!reply->token[0] ||
		     strcmp(reply->token, sb_text_string(&request->operation->token)) == 0))
		return bad_reply(fault, "the listing does not say where it goes on");
	if (wanted && (more ? keys > wanted : keys != wanted))
		return set_fault(fault, "wrong count", CHECK_STORE,
				 "the listing has %" PRIu64 " keys, not %" PRIu64, keys, wanted);
	return false;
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
		return reply->length != SB_UNKNOWN && reply->length != size &&
		       wrong_size(request, reply->length, size, fault);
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

bool sb_fault_find(const struct sb_request *request, CURLcode code, struct sb_fault *fault)
{
	const struct sb_reply *reply = &request->reply;

	if (request->step == SB_STEP_CONNECT)
		return code != CURLE_OK && broke_off(request, code, fault);
	if (request->file_error) {
		sb_fault_of_file(&request->operation->task, request->file_error, fault);
		return true;
	}
	if (request->step == SB_STEP_GET && has_changed(request))
		return set_fault(fault, "changed", RUN_AGAIN, "the object changed meanwhile");
	if (request->step == SB_STEP_GET && request->client->job->verify &&
	    strcmp(reply->code, "NoSuchKey") == 0)
		return set_fault(fault, "stale", DISTRUST, "it was put, and is not there");
	/* A store that refuses an upload may hang up on it: its answer says more than the reset. */
	if (reply->status >= 300 || strcmp(reply->root, "Error") == 0)
		return refused(reply, fault);
	if (code != CURLE_OK && !request->overran)
		return broke_off(request, code, fault);
	if (!sb_request_has_status_ok(request))
		return bad_reply(fault, "the reply has no status");
	return find_in_success(request, fault);
}
