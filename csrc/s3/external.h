/*
 * The caller's side of the external transport. Its threads take a request each, make it with a
 * client of their own, and hand back the reply. The engine never calls them.
 *
 * A ticket names one attempt. The engine may withdraw that at any time, after a timeout for one,
 * and the calls for it then return false.
 */
#ifndef SB_S3_EXTERNAL_H
#define SB_S3_EXTERNAL_H

#include <pthread.h>

#include "s3/text.h"
#include "s3/transport.h"

/* A job that uses it has one worker, which holds the lock except while it waits. */
struct sb_external {
	pthread_mutex_t lock;
	pthread_cond_t has_request, resumed;
	bool is_open;
	struct sb_client *client; /* or NULL */
};

void sb_external_open(struct sb_external *queue, bool is_used);
void sb_external_close(struct sb_external *queue);

struct sb_order {
	uint64_t ticket, endpoint, body_size;
	/* Strings end to end: the S3 operation, the key, and then names and values in turn. */
	struct sb_text words;
};

/* For the rest, the caller holds the queue's lock. */

bool sb_external_has_request(const struct sb_external *queue);
/* Waits for a request. False once the run is over. */
bool sb_external_take(struct sb_external *queue, struct sb_order *order);
/* Says that the request is about to leave. */
bool sb_external_begin(struct sb_external *queue, uint64_t ticket);
/* Says that bytes of the reply have arrived, which the caller will hand over later. */
bool sb_external_credit(struct sb_external *queue, uint64_t ticket, uint64_t bytes);
/* Reads `size` bytes of the request's body. */
bool sb_external_read(struct sb_external *queue, uint64_t ticket, uint64_t offset, char *out,
		      size_t size);
/* Takes lines of the reply's head, and then some of its body. False if no more is wanted. */
bool sb_external_write(struct sb_external *queue, uint64_t ticket, const char *head,
		       size_t head_size, const char *body, size_t body_size);
/* Ends the attempt, and counts the calling thread's CPU time and new connections. */
void sb_external_finish(struct sb_external *queue, uint64_t ticket, enum sb_outcome outcome,
			const char *error, unsigned connections);

#endif
