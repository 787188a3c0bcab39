#include "s3/poller.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

struct sb_socket {
	uint32_t registered; /* the events that epoll has */
	bool wanted;
	bool is_connection; /* so we hear when it closes, unlike the resolver's */
	bool has_mark;	    /* it is readable only from SB_LOW_WATER bytes on */
	CURL *easy;	    /* that wants it */
	uint64_t acknowledged;
};

static struct sb_socket *socket_of(struct sb_poller *poller, int descriptor)
{
	size_t count = 2 * (size_t)descriptor + 64;
	struct sb_socket *grown;

	if ((size_t)descriptor >= poller->socket_count) {
		if (!(grown = realloc(poller->sockets, count * sizeof(*grown))))
			return NULL;
		memset(grown + poller->socket_count, 0,
		       (count - poller->socket_count) * sizeof(*grown));
		poller->sockets = grown;
		poller->socket_count = count;
	}
	return &poller->sockets[descriptor];
}

static int register_for(struct sb_poller *poller, int descriptor, uint32_t events)
{
	struct sb_socket *state = &poller->sockets[descriptor];
	struct epoll_event event = { .events = events, .data.fd = descriptor };
	int change = state->registered ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events == state->registered)
		return 0;
	state->registered = events;
	if (events)
		return epoll_ctl(poller->epoll, change, descriptor, &event);
	epoll_ctl(poller->epoll, EPOLL_CTL_DEL, descriptor, NULL); /* it may be closed already */
	return 0;
}

static void set_mark(struct sb_poller *poller, int descriptor, bool has_mark)
{
	int bytes = has_mark ? SB_LOW_WATER : 1;

	if (poller->sockets[descriptor].has_mark != has_mark)
		setsockopt(descriptor, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof(bytes));
	poller->sockets[descriptor].has_mark = has_mark;
}

static int on_socket(CURL *easy, curl_socket_t descriptor, int what, void *argument, void *unused)
{
	struct sb_poller *poller = argument;
	struct sb_socket *state = socket_of(poller, descriptor);

	(void)unused;
	if (!state)
		return -1;
	state->easy = easy;
	state->wanted = what != CURL_POLL_REMOVE;
	set_mark(poller, descriptor, false);
	if (!state->wanted)
		return state->is_connection ? 0 : register_for(poller, descriptor, 0);
	return register_for(poller, descriptor,
			    (what & CURL_POLL_IN ? EPOLLIN : 0) |
				    (what & CURL_POLL_OUT ? EPOLLOUT : 0));
}

static int on_timer(CURLM *multi, long milliseconds, void *argument)
{
	struct sb_poller *poller = argument;

	(void)multi;
	if (milliseconds <= 0)
		poller->curl_due = milliseconds ? SB_NEVER : 0;
	else
		poller->curl_due = sb_now() + (uint64_t)milliseconds * SB_MILLISECOND;
	return 0;
}

static curl_socket_t on_open(void *argument, curlsocktype purpose, struct curl_sockaddr *address)
{
	struct sb_poller *poller = argument;
	int descriptor =
		socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
	struct sb_socket *state = descriptor < 0 ? NULL : socket_of(poller, descriptor);

	(void)purpose;
	if (!state) {
		if (descriptor >= 0)
			close(descriptor);
		return CURL_SOCKET_BAD;
	}
	*state = (struct sb_socket){ .is_connection = true };
	poller->connections++;
	return descriptor;
}

static int on_close(void *argument, curl_socket_t descriptor)
{
	struct sb_poller *poller = argument;

	if ((size_t)descriptor < poller->socket_count) {
		register_for(poller, descriptor, 0);
		poller->sockets[descriptor] = (struct sb_socket){ 0 };
	}
	return close(descriptor);
}

void sb_poller_adopt(struct sb_poller *poller, CURL *easy)
{
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, on_open);
	curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, poller);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close);
	curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, poller);
}

/* Edge-triggered, so that it need never be read. */
static int watch_counter(struct sb_poller *poller, int descriptor)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.fd = descriptor };

	return descriptor < 0 ? -1 : epoll_ctl(poller->epoll, EPOLL_CTL_ADD, descriptor, &event);
}

int sb_poller_init(struct sb_poller *poller, unsigned handles)
{
	*poller = (struct sb_poller){ .epoll = -1, .timer = -1, .wake = -1, .curl_due = SB_NEVER };
	if ((poller->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
	    watch_counter(poller, poller->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) ||
	    watch_counter(poller, poller->wake = eventfd(0, EFD_CLOEXEC)))
		return -errno;
	if (!(poller->multi = curl_multi_init()))
		return -ENOMEM;
	curl_multi_setopt(poller->multi, CURLMOPT_SOCKETFUNCTION, on_socket);
	curl_multi_setopt(poller->multi, CURLMOPT_SOCKETDATA, poller);
	curl_multi_setopt(poller->multi, CURLMOPT_TIMERFUNCTION, on_timer);
	curl_multi_setopt(poller->multi, CURLMOPT_TIMERDATA, poller);
	curl_multi_setopt(poller->multi, CURLMOPT_MAXCONNECTS, (long)handles + 1);
	curl_multi_setopt(poller->multi, CURLMOPT_PIPELINING, (long)CURLPIPE_NOTHING);
#if CURL_AT_LEAST_VERSION(8, 20, 0)
	/* Each handle has up to two look-ups, which would otherwise queue for 20 threads. */
	curl_multi_setopt(poller->multi, CURLMOPT_RESOLVE_THREADS_MAX, 2L * handles);
#endif
	return 0;
}

void sb_poller_free(struct sb_poller *poller)
{
	curl_multi_cleanup(poller->multi);
	if (poller->wake >= 0)
		close(poller->wake);
	if (poller->timer >= 0)
		close(poller->timer);
	if (poller->epoll >= 0)
		close(poller->epoll);
	free(poller->sockets);
}

int sb_poller_wait(struct sb_poller *poller, uint64_t now, uint64_t due)
{
	uint64_t wait = due <= now ? 0 : sb_min(sb_since(now, poller->curl_due), SB_LONGEST_WAIT);
	int count;

	/* epoll_wait() counts whole milliseconds, which would be added to a paced latency. */
	if (wait && due != SB_NEVER && due != poller->armed) {
		struct itimerspec alarm = { .it_value = sb_timespec(poller->armed = due) };

		timerfd_settime(poller->timer, TFD_TIMER_ABSTIME, &alarm, NULL);
	}
	count = epoll_wait(poller->epoll, poller->events, SB_POLLER_EVENTS,
			   (int)((wait + SB_MILLISECOND - 1) / SB_MILLISECOND));
	return count < 0 ? 0 : count;
}

void sb_poller_handle(struct sb_poller *poller, int event)
{
	uint32_t events = poller->events[event].events;
	int descriptor = poller->events[event].data.fd, running;
	const struct sb_socket *state;

	if (descriptor == poller->timer || descriptor == poller->wake)
		return;
	if (!poller->sockets[descriptor].wanted) {
		register_for(poller, descriptor, 0);
		return;
	}
	/* A hang-up is passed on as readable, so that libcurl reads what came before it. */
	curl_multi_socket_action(poller->multi, descriptor,
				 (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
					 (events & EPOLLOUT ? CURL_CSELECT_OUT : 0),
				 &running);
	state = &poller->sockets[descriptor];
	if (state->wanted && state->is_connection)
		set_mark(poller, descriptor, poller->gathers(sb_poller_owner(state->easy)));
}

void *sb_poller_owner(CURL *easy)
{
	char *owner = NULL;

	curl_easy_getinfo(easy, CURLINFO_PRIVATE, &owner);
	return owner;
}

void sb_poller_sample(struct sb_poller *poller, void (*report)(void *owner, uint64_t bytes))
{
	for (size_t descriptor = 0; descriptor < poller->socket_count; descriptor++) {
		struct sb_socket *state = &poller->sockets[descriptor];
		struct tcp_info info = { 0 };
		socklen_t size = sizeof(info);

		if (!state->wanted || !state->is_connection ||
		    getsockopt((int)descriptor, IPPROTO_TCP, TCP_INFO, &info, &size) ||
		    info.tcpi_bytes_acked <= state->acknowledged)
			continue;
		report(sb_poller_owner(state->easy), info.tcpi_bytes_acked - state->acknowledged);
		state->acknowledged = info.tcpi_bytes_acked;
	}
}

void sb_poller_drop_mark(struct sb_poller *poller, const CURL *easy)
{
	for (size_t descriptor = 0; descriptor < poller->socket_count; descriptor++)
		if (poller->sockets[descriptor].easy == easy)
			set_mark(poller, (int)descriptor, false);
}

void sb_poller_drop_marks(struct sb_poller *poller)
{
	for (size_t descriptor = 0; descriptor < poller->socket_count; descriptor++)
		set_mark(poller, (int)descriptor, false);
}

void sb_poller_kick(struct sb_poller *poller)
{
	int running;

	poller->curl_due = SB_NEVER; /* libcurl sets it again if it still has a timer */
	curl_multi_socket_action(poller->multi, CURL_SOCKET_TIMEOUT, 0, &running);
}
