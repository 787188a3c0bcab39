/*
 * Drives one curl multi handle from epoll, so that a request costs the same however many are in
 * flight. libcurl drops and re-adds a connection's socket around every request; here it stays
 * registered, which saves two system calls each time.
 */
#ifndef SB_S3_POLLER_H
#define SB_S3_POLLER_H

#include <curl/curl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>

#include "core/clock.h"

#define SB_POLLER_EVENTS 128
#define SB_LOW_WATER (256 << 10)
#define SB_LONGEST_WAIT (20 * SB_MILLISECOND)

struct sb_poller {
	CURLM *multi;
	int epoll, timer;
	int wake;	   /* an eventfd, by which another thread ends a wait */
	uint64_t curl_due; /* when libcurl wants to be called, or SB_NEVER */
	uint64_t armed;	   /* when the timer fires */
	uint64_t connections;
	/* Whether a handle's socket should wait for SB_LOW_WATER bytes, and not wake us for each.
	 */
	bool (*gathers)(const void *owner);
	struct sb_socket *sockets; /* by descriptor */
	size_t socket_count;
	struct epoll_event events[SB_POLLER_EVENTS];
};

/* Returns 0 or a negative errno. Either way it is later freed, after its handles. */
int sb_poller_init(struct sb_poller *poller, unsigned handles);
void sb_poller_free(struct sb_poller *poller);

/* Has the handle's sockets opened and closed through the poller. */
void sb_poller_adopt(struct sb_poller *poller, CURL *easy);

/* Waits a few milliseconds at most, and no later than `due` exactly. Returns how many events. */
int sb_poller_wait(struct sb_poller *poller, uint64_t now, uint64_t due);
void sb_poller_handle(struct sb_poller *poller, int event);

/* The handle's CURLOPT_PRIVATE. */
void *sb_poller_owner(CURL *easy);

/* Reports each connection in use whose peer has acknowledged more bytes since the last sample. */
void sb_poller_sample(struct sb_poller *poller, void (*report)(void *owner, uint64_t bytes));

/* Let the next bytes through: of one handle; or of all, lest a slow peer be taken for silent. */
void sb_poller_drop_mark(struct sb_poller *poller, const CURL *easy);
void sb_poller_drop_marks(struct sb_poller *poller);

/* Runs libcurl's timers, which also sends the requests that were just added. */
void sb_poller_kick(struct sb_poller *poller);

#endif
