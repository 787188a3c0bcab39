#include "core/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/worker.h"

#define SMALLEST_RING 4096
#define SHORTEST_REST (1 * SB_MILLISECOND)
#define LONGEST_REST (32 * SB_MILLISECOND)

/* Other jobs append to the file, and a part of a record would put all of theirs out of step. */
static void remove_tail(int file, size_t size)
{
	off_t end = lseek(file, 0, SEEK_CUR);

	while (ftruncate(file, end - (off_t)size) && errno == EINTR)
		;
}

/* Returns how many went out whole. After a failure the file takes no more. */
static uint64_t write_records(struct sb_log *log, const struct sb_record *records, uint64_t count,
			      int *error)
{
	size_t size = count * sizeof(*records), done = 0;

	while (done < size && !*error) {
		ssize_t written = write(log->file, (const char *)records + done, size - done);

		if (written > 0)
			done += written;
		else
			*error = written ? errno : EIO;
	}
	if (done % sizeof(*records))
		remove_tail(log->file, done % sizeof(*records));
	return done / sizeof(*records);
}

static bool add_samples(struct sb_samples *samples, const struct sb_record *records, uint64_t count)
{
	for (const struct sb_record *record = records; record < records + count; record++) {
		struct sb_sample done = { 1, record->size, 0, record->latency, record->latency };

		if (!sb_samples_add(samples, record->time, record->series,
				    record->error ? (struct sb_sample){ .errors = 1 } : done))
			return false;
	}
	return true;
}

static void keep(struct sb_run *run, const struct sb_record *records, uint64_t count, int *error)
{
	struct sb_log *log = &run->log;
	uint64_t kept = log->file < 0 ? count : write_records(log, records, count, error);
	bool has_room;

	pthread_mutex_lock(&run->lock);
	has_room = !log->feeds_samples || add_samples(&run->samples, records, count);
	log->kept += kept;
	log->error = *error;
	pthread_mutex_unlock(&run->lock);
	if (!has_room)
		sb_run_fail(run, SB_NO_ROOM_FOR_SAMPLES);
}

/* Says whether the ring was filling fast. */
static bool empty(struct sb_run *run, struct sb_ring *ring, int *error)
{
	uint64_t first = atomic_load_explicit(&ring->emptied, memory_order_relaxed);
	uint64_t end = atomic_load_explicit(&ring->filled, memory_order_acquire);

	for (uint64_t at = first; at < end;) {
		uint64_t place = at & ring->mask;
		uint64_t count = sb_min(end - at, ring->mask + 1 - place);

		keep(run, ring->records + place, count, error);
		at += count;
		atomic_store_explicit(&ring->emptied, at, memory_order_release);
	}
	return end - first > ring->mask / 32;
}

static void *log_main(void *argument)
{
	struct sb_run *run = argument;
	struct sb_log *log = &run->log;
	uint64_t rest = SHORTEST_REST;
	struct sb_usage usage;
	int error = 0;

	for (bool is_last = false; !is_last;) {
		bool is_busy = false;

		pthread_mutex_lock(&run->lock);
		if (!log->ending)
			sb_run_wait_change(run, sb_now() + rest);
		is_last = log->ending;
		pthread_mutex_unlock(&run->lock);
		for (unsigned i = 0; i < run->plan.threads; i++)
			is_busy |= empty(run, &run->workers[i].ring, &error);
		rest = is_busy ? sb_max(rest / 2, SHORTEST_REST) : sb_min(rest * 2, LONGEST_REST);
	}
	if (log->file >= 0)
		close(log->file);
	usage = sb_thread_usage();
	pthread_mutex_lock(&run->lock);
	log->cpu = usage.user + usage.system;
	log->ended = true;
	pthread_cond_broadcast(&run->changed);
	pthread_mutex_unlock(&run->lock);
	return NULL;
}

/* Returns 0 or an errno. */
static int start(struct sb_run *run, int file, uint32_t source, uint64_t records)
{
	struct sb_log *log = &run->log;
	uint64_t size = SMALLEST_RING;
	int error;

	while (size * 2 <= records / run->plan.threads)
		size *= 2;
	for (unsigned i = 0; i < run->plan.threads; i++) {
		struct sb_ring *ring = &run->workers[i].ring;

		ring->mask = size - 1;
		ring->source = source;
		ring->records = calloc(size, sizeof(*ring->records));
		if (!ring->records)
			return ENOMEM;
	}
	log->file = file < 0 ? -1 : fcntl(file, F_DUPFD_CLOEXEC, 0);
	if (file >= 0 && log->file < 0)
		return errno;
	error = sb_start_thread(&log->thread, log_main, run);
	if (error && log->file >= 0)
		close(log->file);
	log->started = !error;
	return error;
}

void sb_log_start(struct sb_run *run, int file, uint32_t source, uint64_t records)
{
	int error = 0;

	pthread_mutex_lock(&run->lock);
	if (!run->released && !run->log.started && !run->log.ending && run->stopped == SB_NEVER)
		error = start(run, file, source, records);
	pthread_mutex_unlock(&run->lock);
	if (error)
		sb_run_fail(run, "can't start the log of operations: %s", strerror(error));
}
