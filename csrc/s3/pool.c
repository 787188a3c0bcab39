#include "s3/pool.h"

#include <sys/eventfd.h>

#include "core/clock.h"

#define STACK_SIZE ((size_t)256 << 10)

void sb_pool_init(struct sb_pool *pool, int event)
{
	pool->event = event;
	STAILQ_INIT(&pool->collected);
	STAILQ_INIT(&pool->queued);
	STAILQ_INIT(&pool->finished);
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->work, NULL);
}

void sb_pool_free(struct sb_pool *pool)
{
	pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_broadcast(&pool->work);
	for (unsigned i = 0; i < pool->started; i++)
		pthread_join(pool->threads[i], NULL);
	pthread_cond_destroy(&pool->work);
	pthread_mutex_destroy(&pool->lock);
}

/* Waits for a call; NULL once the pool closes. */
static struct sb_call *take(struct sb_pool *pool)
{
	struct sb_call *call = NULL;

	pthread_mutex_lock(&pool->lock);
	while (!pool->closing && !(call = STAILQ_FIRST(&pool->queued)))
		pthread_cond_wait(&pool->work, &pool->lock);
	if (call)
		STAILQ_REMOVE_HEAD(&pool->queued, link);
	pthread_mutex_unlock(&pool->lock);
	return call;
}

static void hand_back(struct sb_pool *pool, struct sb_call *call)
{
	bool is_first;

	pthread_mutex_lock(&pool->lock);
	is_first = STAILQ_EMPTY(&pool->finished);
	STAILQ_INSERT_TAIL(&pool->finished, call, link);
	pool->unfinished--;
	pthread_mutex_unlock(&pool->lock);
	if (is_first)
		eventfd_write(pool->event, 1);
}

static void *serve(void *argument)
{
	struct sb_pool *pool = argument;
	struct sb_call *call;

	while ((call = take(pool))) {
		call->result = call->run(call);
		hand_back(pool, call);
	}
	return NULL;
}

/* It inherits the worker's name, CPUs and blocked signals. */
static int add_thread(struct sb_pool *pool)
{
	pthread_attr_t attributes;
	int error;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	error = pthread_create(&pool->threads[pool->started], &attributes, serve, pool);
	pthread_attr_destroy(&attributes);
	if (!error)
		pool->started++;
	return -error;
}

int sb_pool_submit(struct sb_pool *pool, struct sb_call *call)
{
	bool all_busy;
	int error = 0;

	call->is_pending = true;
	pool->pending++;
	pthread_mutex_lock(&pool->lock);
	STAILQ_INSERT_TAIL(&pool->queued, call, link);
	all_busy = ++pool->unfinished > pool->started;
	pthread_mutex_unlock(&pool->lock);
	pthread_cond_signal(&pool->work);
	if (all_busy && pool->started < SB_POOL_THREADS)
		error = add_thread(pool);
	return pool->started ? 0 : error;
}

struct sb_call *sb_pool_collect(struct sb_pool *pool)
{
	struct sb_call *call;

	if (pool->pending && STAILQ_EMPTY(&pool->collected)) {
		pthread_mutex_lock(&pool->lock);
		STAILQ_CONCAT(&pool->collected, &pool->finished);
		pthread_mutex_unlock(&pool->lock);
	}
	if (!(call = STAILQ_FIRST(&pool->collected)))
		return NULL;
	STAILQ_REMOVE_HEAD(&pool->collected, link);
	call->is_pending = false;
	pool->pending--;
	return call;
}

uint64_t sb_pool_cpu(const struct sb_pool *pool)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < pool->started; i++) {
		struct timespec time;
		clockid_t clock;

		if (!pthread_getcpuclockid(pool->threads[i], &clock) &&
		    !clock_gettime(clock, &time))
			total += (uint64_t)time.tv_sec * SB_SECOND + (uint64_t)time.tv_nsec;
	}
	return total;
}
