/*
 * One worker's S3 client. An operation is what gets counted: one task, done by one request or by
 * many. A request is a slot with a connection of its own, and `concurrency` counts those.
 *
 *	loop.c		gives free slots to operations, and waits
 *	retry.c		back-off, for a request that may be retried and for a store that is down
 *	operation.c	an operation's next request
 *	count.c		the series and the log in which operations and requests are recorded
 *	request.c	a request's method, path, query and headers
 *	curl.c		the transport that signs it and sends it with libcurl
 *	external.c	the transport that queues it for the caller's threads
 *	body.c		the bytes that go out and come in
 *	manage.c	batch deletes, and untimed requests, whose replies go to Python
 *	hash.c		a body's hash and checksum before it is sent, a slice at a time
 *	chunked.c	a body that is followed by its checksum
 *	transfer.c	a transfer's file I/O, which the pool's threads make
 *	fault.c		whether a reply is a success, and if not, what kind of fault
 */
#ifndef SB_S3_CLIENT_H
#define SB_S3_CLIENT_H

#include <sys/queue.h>

#include "s3/file.h"
#include "s3/picker.h"
#include "s3/poller.h"
#include "s3/pool.h"
#include "s3/reply.h"
#include "s3/sigv4.h"
#include "s3/transport.h"

/* The signed headers, Authorization, and those that libcurl must leave out. */
#define SB_HEADER_LINES (SB_MAX_PAIRS + 4)

/* A request times out once it is `timeout` behind a pace of one byte in this time: 1 kB/s. */
#define SB_SLOWEST_BYTE SB_MILLISECOND
/* A store may take this many timeouts to complete an upload, or to list a large bucket. */
#define SB_LONGEST_TIMEOUTS 10

enum sb_step {
	SB_STEP_CONNECT, /* a HEAD of the bucket, before the clock starts */
	SB_STEP_GET,
	SB_STEP_PUT,
	SB_STEP_HEAD,
	SB_STEP_LIST,
	SB_STEP_DELETE,
	SB_STEP_CREATE,
	SB_STEP_PART,
	SB_STEP_COMPLETE,
	SB_STEP_ABORT,
	SB_STEP_DELETE_BATCH,
	SB_STEP_CUSTOM /* an untimed request that the job spells out */
};

/* Part of a body, on its way to or from a file. */
struct sb_chunk {
	char *data;
	size_t size, capacity;
	uint64_t offset; /* in the body */
};

/* What the store said of a part, and is told again when the upload is completed. */
struct sb_receipt {
	char etag[SB_ETAG_SIZE], checksum[SB_CHECKSUM_SIZE];
};

#define SB_FRAME_SIZE 96

/* The text around the chunks of a body that is to go next. */
struct sb_framing {
	char text[SB_FRAME_SIZE];
	size_t size, sent;
};

struct sb_operation {
	struct sb_task task;
	uint64_t due, began, first_byte;
	enum sb_step step;		 /* of its next request */
	uint64_t parts, sent, in_flight; /* requests of this step */
	uint64_t keys, pages;		 /* listed so far */
	uint64_t list_began, last_key;	 /* on the client's `awake` clock */
	bool failed, is_ready, is_closing;
	struct sb_file file;
	struct sb_call call;
	struct sb_chunk contents; /* all of a small file */
	struct sb_text token;	  /* the upload's id, or where the listing goes on */
	struct sb_text marker;	  /* with the token, for a listing of versions or uploads */
	struct sb_text manifest;  /* the body of a completion, a batch or a custom request */
	struct sb_receipt *receipts;
	uint64_t receipt_capacity;
	TAILQ_ENTRY(sb_operation) link;
};

enum sb_request_state {
	SB_REQUEST_IDLE,
	SB_REQUEST_HASHING,
	SB_REQUEST_SENT,
	SB_REQUEST_SETTLING,	/* the transport is done with it, and its file I/O is not */
	SB_REQUEST_BACKING_OFF, /* before a retry */
	SB_REQUEST_OFFLINE	/* its connection failed, so the slot sits out until `retry_at` */
};

struct sb_request {
	struct sb_client *client;
	struct sb_operation *operation; /* NULL while connecting */
	enum sb_request_state state;
	enum sb_step step;
	uint64_t part, offset, length; /* of the body, in the object */
	uint64_t moved;
	uint64_t began, first_byte, retry_at;
	/* On the client's `awake` clock. Its bytes have kept up the pace until `paid_until`. */
	uint64_t heard, paid_until, body_began, failing_since;
	uint64_t head_size, xml_size;
	unsigned retries, sends, failed_connects;
	int file_error;
	bool overran;	      /* more came than was asked for */
	const char *too_long; /* which limit on a reply's size it broke, or NULL */
	struct sb_comparison comparison;
	SHA256_CTX hash;
	uint64_t hashed;
	struct sb_checksum checksum; /* of the body that is sent, or of the object that comes */

	struct sb_call call;
	struct sb_chunk chunk;	  /* what the call reads or writes */
	struct sb_chunk gathered; /* downloaded bytes that the next call will write */
	bool is_paused;		  /* the transport waits for the call */
	enum sb_outcome outcome;
	char error[CURL_ERROR_SIZE]; /* the transport's own account of a failure */
	struct sb_text head, body;   /* of the reply, kept only if the job is untimed */

	unsigned endpoint;
	const char *url, *host, *bucket_path;
	TAILQ_ENTRY(sb_request) link;

	/* The external transport's. */
	enum {
		SB_WITHDRAWN,
		SB_QUEUED,
		SB_TAKEN,
		SB_ENDED
	} custody;
	uint32_t generation;
	struct sb_usage taker_usage; /* of the thread that took it, at that time */

	/* libcurl's. */
	CURL *easy;
	CURLSH *pool;
	bool gathers;	    /* the body is being taken in large pieces */
	const char *method; /* that the handle is set up for */
	uint64_t upload_size;
	struct sb_framing framing;
	struct sb_text headers;
	struct curl_slist lines[SB_HEADER_LINES];

	struct sb_reply reply;
};

TAILQ_HEAD(sb_requests, sb_request);

struct sb_fault {
	char kind[64], detail[512];
	bool retryable; /* a retry may succeed */
	bool fatal;	/* no request will succeed until someone acts */
	const char *remedy;
};

struct sb_client {
	struct sb_worker *worker;
	struct sb_s3_job *job;
	const struct sb_transport *transport;
	uint64_t now, listened; /* the clock as last read; and as last read after a wait */
	uint64_t awake;		/* the clock for timeouts: it stops while the loop is not running */
	bool on_the_clock;
	struct sb_poller poller;
	struct sb_pool pool;
	struct sb_picker picker;
	struct sb_signer signer;
	struct sb_text session_token;
	unsigned renewals;
	enum sb_algorithm checksum; /* the job's, or the one that the bucket turned out to need */
	struct sb_text path, target, words, more_words; /* scratch */
	char encoded[SB_CHECKSUM_SIZE];			/* scratch */

	unsigned slots, idle_count, offline_count;
	uint64_t promised; /* slots that files being opened and uploads being created are about to
			      need */
	struct sb_request *requests;
	struct sb_operation *operations;
	struct sb_requests idle, hashing;
	struct sb_requests queued, ended; /* in the external transport */
	TAILQ_HEAD(, sb_operation) spare, ready;
	enum sb_pick supply;  /* what the picker last said */
	bool unsent;	      /* the transport holds a request that it has not looked at */
	bool has_reply;	      /* since the last timeout scan */
	uint64_t next_sample; /* on the `awake` clock */
	uint64_t next_scan, requests_done, resends, keys_listed, checksums_checked;
};

/* Connects, waits at the start line, and works until the run is over. */
void sb_client_run(struct sb_client *client);
/* Takes the requests that have ended, and fills their slots again. It never waits. */
void sb_client_advance(struct sb_client *client);

/* Schedules a retry of the failed request, and says whether one was allowed. */
bool sb_retry_schedule(struct sb_request *request, const struct sb_fault *fault);
/* Makes the slot idle: at once, or if the store is down, when it is brought online again. */
void sb_retry_release_slot(struct sb_request *request, const struct sb_fault *fault);
void sb_retry_bring_online(struct sb_request *request);

/* Takes a spare operation whose task is set, and makes it ready, or fails it. */
void sb_operation_begin(struct sb_client *client, struct sb_operation *operation, uint64_t due);
/* Takes the outcome of the operation's call. */
void sb_operation_resume(struct sb_client *client, struct sb_operation *operation);
/* Gives the first ready operation's next request to this slot. */
void sb_operation_assign(struct sb_client *client, struct sb_request *request);
/* Takes the outcome of a request; `fault` is NULL for a success. */
void sb_operation_advance(struct sb_request *request, const struct sb_fault *fault);
/* Tells Python of an upload that this successful request began or ended, if it did. */
void sb_operation_note_upload(const struct sb_request *request);
/* Tells Python that this request, whose answer never came, may leave an object or an upload. */
void sb_operation_note_unanswered(const struct sb_request *request);
void sb_operation_free(struct sb_operation *operation);

/* Once for each object of an operation that went well. */
void sb_count_success(struct sb_client *client, const struct sb_operation *operation);
void sb_count_errors(struct sb_client *client, const struct sb_operation *operation,
		     const struct sb_fault *fault, uint64_t count);
/* For the reply to a batch. Leaves its task with only the keys that were deleted. */
void sb_count_key_errors(const struct sb_request *request);
void sb_count_request(const struct sb_request *request, bool succeeded);

/* `number` counts the slots of all threads. */
void sb_request_init(struct sb_request *request, struct sb_client *client, uint64_t number);
/* Forgets the last attempt. */
void sb_request_reset(struct sb_request *request);
/* All but the signature's parts. It points into the client's scratch. False if memory ran out. */
bool sb_request_describe(const struct sb_request *request, struct sb_message *message);
void sb_request_free(struct sb_request *request);

/*
 * For a transport. The first two return how many bytes they moved, SB_PAUSED until the request is
 * resumed, or SB_REFUSED if it is to be broken off. The last takes one line of the reply's head.
 */
#define SB_PAUSED (SIZE_MAX - 1)
#define SB_REFUSED SIZE_MAX
size_t sb_body_read(struct sb_request *request, char *out, size_t room);
size_t sb_body_write(struct sb_request *request, const char *data, size_t size);
bool sb_body_write_header(struct sb_request *request, const char *line, size_t size);
/* How much the request sends. */
uint64_t sb_body_size(const struct sb_request *request);
/* For a body that is not streamed from a file. */
void sb_body_copy(const struct sb_request *request, uint64_t at, char *out, size_t size);

/* As the above, for a body with a trailer. It is rewound before it is first read. */
size_t sb_chunked_read(struct sb_request *request, char *out, size_t room);
uint64_t sb_chunked_size(const struct sb_request *request);
void sb_chunked_rewind(struct sb_request *request);

/* Whether the signature covers the body; and whether that or a checksum needs a pass over it. */
bool sb_hash_is_signed(const struct sb_request *request);
bool sb_hash_is_wanted(const struct sb_request *request);
/* Takes the next bytes of that pass, on any thread. */
void sb_hash_update(struct sb_request *request, const char *data, size_t size);
/* Each says whether the hash is complete. The second is for after the request's call. */
bool sb_hash_begin(struct sb_request *request);
bool sb_hash_resume(struct sb_request *request);
/* Hashes one slice of the waiting bodies. Returns the request that this completed, or NULL. */
struct sb_request *sb_hash_advance(struct sb_client *client);

/* Each may leave the operation's call pending. The first returns 0 or a negative errno. */
int sb_transfer_open(struct sb_client *client, struct sb_operation *operation);
void sb_transfer_close(struct sb_client *client, struct sb_operation *operation);
/* The rest are for a body that is streamed. They may set `file_error` or leave a call pending. */
bool sb_transfer_is_streamed(const struct sb_request *request);
void sb_transfer_hash(struct sb_request *request);
/* Returns how many bytes it had at hand. */
size_t sb_transfer_read(struct sb_request *request, char *out, size_t size);
/* Takes all the bytes, or says that it has no room for them yet. */
bool sb_transfer_write(struct sb_request *request, const char *data, size_t size);
void sb_transfer_flush(struct sb_request *request);

/* For a batch delete or a custom request. False if memory ran out. */
bool sb_manage_write_manifest(struct sb_client *client, struct sb_operation *operation);
/* Hands Python the reply to an untimed request; `fault` is NULL for a success. */
void sb_manage_report(const struct sb_request *request, const struct sb_fault *fault);

/* Whether the store refused a put for want of a checksum, as under Object Lock. */
bool sb_fault_is_missing_checksum(const struct sb_request *request);
/* Each fills in the fault. The first says whether there is one. */
bool sb_fault_find(const struct sb_request *request, struct sb_fault *fault);
void sb_fault_of_file(const struct sb_task *task, int error, struct sb_fault *fault);
void sb_fault_of_key(const struct sb_request *request, const struct sb_key_error *error,
		     struct sb_fault *fault);

/* Bytes that moved put the request's timeout off, but never buy time in advance. */
static inline void sb_request_credit(struct sb_request *request, uint64_t bytes)
{
	request->heard = request->client->awake;
	request->paid_until = sb_min(request->heard, request->paid_until + bytes * SB_SLOWEST_BYTE);
}

static inline void sb_request_restart_timeout(struct sb_request *request)
{
	request->heard = request->paid_until = request->client->awake;
}

static inline bool sb_request_is_ranged(const struct sb_request *request)
{
	return request->step == SB_STEP_GET && request->length != request->operation->task.size;
}

static inline bool sb_request_sends_object(const struct sb_request *request)
{
	return request->step == SB_STEP_PUT || request->step == SB_STEP_PART;
}

static inline enum sb_checksum_place sb_request_checksum_place(const struct sb_request *request)
{
	bool has_body = sb_request_sends_object(request) && request->length;

	return has_body ? request->client->job->checksum_place : SB_IN_HEADER;
}

static inline bool sb_request_has_trailer(const struct sb_request *request)
{
	return request->checksum.algorithm && sb_request_checksum_place(request) == SB_IN_TRAILER;
}

/* A range has no checksum of its own. */
static inline bool sb_request_asks_for_checksum(const struct sb_request *request)
{
	return request->client->job->checksum && request->step == SB_STEP_GET &&
	       !sb_request_is_ranged(request);
}

static inline bool sb_request_sends_manifest(const struct sb_request *request)
{
	return request->step == SB_STEP_COMPLETE || request->step == SB_STEP_DELETE_BATCH ||
	       request->step == SB_STEP_CUSTOM;
}

/* After this request's page. */
static inline bool sb_listing_goes_on(const struct sb_request *request)
{
	return strcmp(request->reply.truncated, "true") == 0 &&
	       !request->client->job->first_page_only;
}

static inline bool sb_request_has_status_ok(const struct sb_request *request)
{
	return request->reply.status / 100 == 2;
}

/* AWS may send its error after a status of 200. */
static inline bool sb_request_is_refused(const struct sb_request *request)
{
	return request->reply.status >= 300 || strcmp(request->reply.root, "Error") == 0;
}

#endif
