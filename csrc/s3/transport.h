/*
 * What sends a request and brings its reply back: libcurl, or threads of the caller's own. All
 * that schedules, times, checks and counts a request is above this seam, and so the same for both.
 */
#ifndef SB_S3_TRANSPORT_H
#define SB_S3_TRANSPORT_H

#include <stdbool.h>
#include <stdint.h>

/* How an exchange ended. A refusal by the store is a whole reply too. */
enum sb_outcome {
	SB_REPLIED,
	SB_TIMED_OUT,
	SB_NO_CONNECTION,
	SB_TLS_FAILED,
	SB_UNTRUSTED, /* the store's certificate */
	SB_RESET,
	SB_SHORT_BODY,
	SB_BAD_REPLY,
	SB_CLIENT_FAILED,
	SB_OUTCOMES
};

struct sb_client;
struct sb_request;

/* It moves a request's bytes with the sb_body functions. Those that give a bool may lack memory. */
struct sb_transport {
	bool signs; /* so no body need be hashed for it */
	/* Around a worker's life, after its poller and slots are made and before they are freed. */
	bool (*attach)(struct sb_client *client);
	void (*detach)(struct sb_client *client);
	bool (*send)(struct sb_request *request);
	/* Takes a request back, finished or not. */
	void (*withdraw)(struct sb_request *request, bool went_well);
	/* The file I/O that paused the request is done. Returns SB_REPLIED unless it then failed.
	 */
	enum sb_outcome (*resume)(struct sb_request *request);
	/* As sb_poller_wait(). */
	int (*wait)(struct sb_client *client, uint64_t due);
	/* Sends the requests that were just handed over. */
	void (*flush)(struct sb_client *client);
	/* The next request that has ended, with its `outcome` and `error` set, or NULL. */
	struct sb_request *(*reap)(struct sb_client *client);
};

extern const struct sb_transport sb_curl_transport, sb_external_transport;

#endif
