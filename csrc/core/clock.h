/* The one clock that times everything: monotonic nanoseconds, the same as Python's. */
#ifndef SB_CLOCK_H
#define SB_CLOCK_H

#include <stdint.h>
#include <time.h>

#define SB_MILLISECOND UINT64_C(1000000)
#define SB_SECOND UINT64_C(1000000000)
#define SB_NEVER UINT64_MAX

static inline uint64_t sb_read_clock(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * SB_SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t sb_now(void)
{
	return sb_read_clock(CLOCK_MONOTONIC);
}

static inline struct timespec sb_timespec(uint64_t ns)
{
	return (struct timespec){ .tv_sec = (time_t)(ns / SB_SECOND),
				  .tv_nsec = (long)(ns % SB_SECOND) };
}

static inline void sb_sleep(uint64_t ns)
{
	struct timespec time = sb_timespec(ns);

	nanosleep(&time, NULL);
}

static inline uint64_t sb_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t sb_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* Time from `then` to `now`, or zero if `then` is still to come. */
static inline uint64_t sb_since(uint64_t then, uint64_t now)
{
	return now > then ? now - then : 0;
}

#endif
