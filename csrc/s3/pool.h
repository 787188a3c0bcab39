/*
 * Threads that make an event loop's blocking calls. A call never waits behind another, up to the
 * pool's limit: a thread is started whenever none is free. Only the loop's thread uses this API.
 */
#ifndef SB_S3_POOL_H
#define SB_S3_POOL_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#define SB_POOL_THREADS 256

/* While a call is pending, all that `run` touches belongs to the pool. */
struct sb_call {
	int (*run)(struct sb_call *call);
	struct sb_operation *operation;
	struct sb_request *request; /* NULL if the call is for the whole operation */
	uint64_t submitted;
	bool is_pending;
	int result;
	STAILQ_ENTRY(sb_call) link;
};

STAILQ_HEAD(sb_calls, sb_call);

struct sb_pool {
	int event;		   /* an eventfd, written when calls have finished */
	unsigned pending, started; /* calls not yet collected; threads */
	struct sb_calls collected;
	pthread_t threads[SB_POOL_THREADS];

	/* The rest is under the lock. */
	pthread_mutex_t lock;
	pthread_cond_t work;
	struct sb_calls queued, finished;
	unsigned unfinished;
	bool closing;
};

void sb_pool_init(struct sb_pool *pool, int event);

/* Drops the calls that have not begun, and waits for the others, however long they hang. */
void sb_pool_free(struct sb_pool *pool);

/* Returns 0, or a negative errno if there is no thread to make the call. */
int sb_pool_submit(struct sb_pool *pool, struct sb_call *call);

/* A call that has finished, or NULL. */
struct sb_call *sb_pool_collect(struct sb_pool *pool);

/* The CPU time of its threads so far, in nanoseconds. */
uint64_t sb_pool_cpu(const struct sb_pool *pool);

#endif
