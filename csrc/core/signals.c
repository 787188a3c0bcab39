#include "core/signals.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* Global, as a signal's action is. A forked child inherits it, and is told apart by `owner`. */
static struct {
	_Atomic pid_t owner;
	atomic_int first;
	int (*_Atomic notify[NSIG])(int);
	sem_t posted;
} catcher;

static void adopt(void)
{
	if (catcher.owner == getpid())
		return;
	sem_init(&catcher.posted, 0, 0);
	catcher.first = 0;
	catcher.owner = getpid();
}

static void record(int number)
{
	int none = 0;

	atomic_compare_exchange_strong(&catcher.first, &none, number);
}

static void set_action(int number, void (*handler)(int))
{
	sigaction(number, &(struct sigaction){ .sa_handler = handler }, NULL);
}

static bool has_action(int number, void (*handler)(int))
{
	struct sigaction action;

	return sigaction(number, NULL, &action) == 0 && action.sa_handler == handler;
}

static void on_signal(int number)
{
	int (*notify)(int) = catcher.notify[number];
	int error = errno;

	if (catcher.owner == getpid()) {
		record(number);
		if (notify)
			notify(number);
		sem_post(&catcher.posted);
	} else {
		set_action(number, SIG_DFL);
		kill(getpid(), number);
	}
	errno = error;
}

bool sb_signal_catch(int number, int (*notify)(int))
{
	if (number <= 0 || number >= NSIG)
		return false;
	adopt();
	if (notify || has_action(number, SIG_DFL)) {
		catcher.notify[number] = notify;
		set_action(number, on_signal);
	}
	return has_action(number, on_signal);
}

void sb_signal_release(int number)
{
	if (has_action(number, on_signal))
		set_action(number, SIG_DFL);
}

void sb_signal_post(int number)
{
	adopt();
	record(number);
	sem_post(&catcher.posted);
}

void sb_signal_wait(void)
{
	while (sem_wait(&catcher.posted) < 0 && errno == EINTR)
		continue;
}

int sb_signal_caught(void)
{
	return catcher.owner == getpid() ? catcher.first : 0;
}
