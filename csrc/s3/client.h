/*
 * One worker's S3 client. An operation is what gets counted: one task, done by one request or by
 * many. A request is a slot with a connection of its own, and `concurrency` counts those.
 *
 *	loop.c		gives free slots to operations, and waits
 *	operation.c	an operation's next request, and its figures
 *	request.c	a request, signed and handed to libcurl
 *	body.c		the bytes that go out and come in
 *	fault.c		whether a reply is a success, and if not, what kind of fault
 */
#ifndef SB_S3_CLIENT_H
#define SB_S3_CLIENT_H

#include <sys/queue.h>

#include "s3/file.h"
#include "s3/picker.h"
#include "s3/poller.h"
#include "s3/reply.h"
#include "s3/sigv4.h"

/* The signed headers, Authorization, and those that libcurl must leave out. */
#define SB_HEADER_LINES (SB_MAX_PAIRS + 4)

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
	SB_STEP_ABORT
};

struct sb_operation {
	struct sb_task task;
	uint64_t due, began, first_byte;
	enum sb_step step;		 /* of its next request */
	uint64_t parts, sent, in_flight; /* requests of this step */
	uint64_t keys;			 /* listed so far */
	bool failed, is_ready;
	struct sb_file file;
	struct sb_text token;	 /* the upload's id, or where the listing goes on */
	struct sb_text manifest; /* the body that completes the upload */
	char (*etags)[SB_ETAG_SIZE];
	uint64_t etag_capacity;
	TAILQ_ENTRY(sb_operation) link;
};

enum sb_request_state {
	SB_REQUEST_IDLE,
	SB_REQUEST_SENT,
	SB_REQUEST_RESTING /* before a retry */
};

struct sb_request {
	struct sb_client *client;
	struct sb_operation *operation; /* NULL while connecting */
	enum sb_request_state state;
	enum sb_step step;
	uint64_t part, offset, length; /* of the body, in the object */
	uint64_t moved;
	uint64_t began, first_byte, heard, retry_at;
	unsigned retries, sends;
	int file_error;
	bool overran; /* more came than was asked for */
	struct sb_comparison comparison;
	char *pending; /* downloaded bytes, gathered into larger writes */
	size_t pending_size;

	unsigned endpoint;
	const char *url, *host, *bucket_path;
	CURL *easy;
	CURLSH *pool;
	const char *method; /* that the handle is set up for */
	uint64_t upload_size;
	struct sb_text headers;
	struct curl_slist lines[SB_HEADER_LINES];
	TAILQ_ENTRY(sb_request) link;
	char curl_error[CURL_ERROR_SIZE];
	struct sb_reply reply;
};

struct sb_fault {
	char kind[64], detail[512];
	bool passing; /* a retry may succeed */
	bool final;   /* no request will succeed until someone acts */
	const char *remedy;
};

struct sb_client {
	struct sb_worker *worker;
	struct sb_s3_job *job;
	uint64_t now, listened; /* the clock as last read; and as last read after a wait */
	bool on_the_clock;
	struct sb_poller poller;
	struct sb_picker picker;
	struct sb_signer signer;
	struct sb_text session_token;
	unsigned renewals;
	struct sb_text path, target, words; /* scratch */

	unsigned slots, idle_count;
	uint64_t promised; /* slots that uploads being created are about to need */
	struct sb_request *requests;
	struct sb_operation *operations;
	TAILQ_HEAD(, sb_request) idle;
	TAILQ_HEAD(, sb_operation) spare, ready;
	enum sb_pick supply; /* what the picker last said */
	bool unsent;	     /* libcurl holds a request that it has not looked at */
	uint64_t next_patrol, requests_done, resends, keys_listed;
};

/* Connects, waits at the start line, and works until the run is over. */
void sb_client_run(struct sb_client *client);

/* Takes a spare operation whose task is set, and makes it ready, or fails it. */
void sb_operation_begin(struct sb_client *client, struct sb_operation *operation, uint64_t due);
/* Gives the first ready operation's next request to this slot. */
void sb_operation_assign(struct sb_client *client, struct sb_request *request);
/* Takes the outcome of a request; `fault` is NULL for a success. */
void sb_operation_advance(struct sb_request *request, const struct sb_fault *fault);
/* Tells Python of an upload that this successful request began or ended, if it did. */
void sb_operation_note_upload(const struct sb_request *request);
/* Tells Python that this request, whose answer never came, may leave an object or an upload. */
void sb_operation_note_unanswered(const struct sb_request *request);
void sb_operation_free(struct sb_operation *operation);

/* False if memory ran out. `number` counts the slots of all threads. */
bool sb_request_init(struct sb_request *request, struct sb_client *client, uint64_t number);
bool sb_request_send(struct sb_request *request);
/* Takes it back from libcurl, finished or not. */
void sb_request_withdraw(struct sb_request *request, bool went_well);
void sb_request_free(struct sb_request *request);

void sb_body_attach(struct sb_request *request);
/* How much the request sends. */
uint64_t sb_body_size(const struct sb_request *request);
void sb_body_hash(struct sb_request *request, char hex[SB_HASH_HEX_SIZE]);

/* Each fills in the fault. The first says whether there is one. */
bool sb_fault_find(const struct sb_request *request, CURLcode code, struct sb_fault *fault);
void sb_fault_of_file(const struct sb_task *task, int error, struct sb_fault *fault);

static inline bool sb_request_is_ranged(const struct sb_request *request)
{
	return request->step == SB_STEP_GET && request->length != request->operation->task.size;
}

static inline bool sb_request_has_status_ok(const struct sb_request *request)
{
	return request->reply.status / 100 == 2;
}

#endif
