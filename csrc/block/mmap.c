/* Copies to and from files that are mapped into memory, one I/O at a time. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "block/queue.h"

struct mapping {
	char *start;
	size_t size;
};

struct mapped {
	struct sb_queue_config config;
	struct sb_io *done;
	sigjmp_buf escape;
	volatile sig_atomic_t is_copying;
	struct mapping files[];
};

static pthread_key_t own_queue;
static struct sigaction earlier_action;
static int key_error;

/* A page that can't be read or written raises SIGBUS, which would end the whole process. */
static void on_bus_error(int number)
{
	struct mapped *queue = pthread_getspecific(own_queue);

	if (queue && queue->is_copying)
		siglongjmp(queue->escape, 1);
	sigaction(number, &earlier_action, NULL);
	earlier_action.sa_handler = SIG_DFL; /* that handler may pass the signal back here */
	raise(number);
}

/* For each run, since the program may have set its own handler meanwhile, as faulthandler does. */
static int catch_bus_errors(void)
{
	struct sigaction action = { .sa_handler = on_bus_error, .sa_flags = SA_NODEFER }, found;

	if (sigaction(SIGBUS, &action, &found))
		return errno;
	if (found.sa_handler != on_bus_error)
		earlier_action = found;
	return 0;
}

static void create_key(void)
{
	key_error = pthread_key_create(&own_queue, NULL);
}

static size_t mapped_size(const struct sb_queue_config *config)
{
	return sizeof(struct mapped) + config->file_count * sizeof(struct mapping);
}

static int mapped_open(void *state, const struct sb_queue_config *config)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error;

	((struct mapped *)state)->config = *config;
	if (!config->file_count)
		return 0;
	pthread_once(&once, create_key);
	error = key_error ? key_error : pthread_setspecific(own_queue, state);
	return -(error ? error : catch_bus_errors());
}

static int map(const struct sb_queue_config *config, int file, struct mapping *mapping)
{
	int access = PROT_READ | (config->writes ? PROT_WRITE : 0);
	off_t size = lseek(file, 0, SEEK_END);
	void *start = size < 0 ? MAP_FAILED : mmap(NULL, size, access, MAP_SHARED, file, 0);

	if (start == MAP_FAILED)
		return -errno;
	posix_madvise(start, size, config->advice);
	*mapping = (struct mapping){ start, size };
	return 0;
}

static int copy(struct mapped *queue, void *to, const void *from, size_t size)
{
	if (sigsetjmp(queue->escape, 0)) {
		queue->is_copying = false;
		return -EIO;
	}
	queue->is_copying = true;
	memcpy(to, from, size);
	queue->is_copying = false;
	return 0;
}

static int move(struct mapped *queue, const struct sb_io *io)
{
	const struct sb_queue_config *config = &queue->config;
	struct mapping *mapping = &queue->files[io->file];
	int error = mapping->start ? 0 : map(config, config->files[io->file], mapping);
	size_t lead;
	char *place;

	if (!mapping->start || io->offset + io->size > mapping->size)
		return error;
	place = mapping->start + io->offset;
	error = io->op == SB_READ ? copy(queue, io->buffer, place, io->size)
				  : copy(queue, place, io->buffer, io->size);
	if (!error && io->op == SB_WRITE && config->write_through) {
		lead = io->offset % getpagesize();
		error = msync(place - lead, lead + io->size, MS_SYNC) ? -errno : 0;
	}
	return error ? error : (int)io->size;
}

static unsigned mapped_submit(void *state, struct sb_io **ios, unsigned count, int *error)
{
	struct mapped *queue = state;
	struct sb_io *io = ios[0];
	int file = queue->config.files[io->file];

	if ((*error = count == 1 && !queue->done ? sb_check_ops(ios, 1) : -EINVAL))
		return 0;
	if (io->op == SB_SYNC)
		io->result =
			(queue->config.sync_data_only ? fdatasync(file) : fsync(file)) ? -errno : 0;
	else
		io->result = move(queue, io);
	queue->done = io;
	return 1;
}

static int mapped_reap(void *state, struct sb_io **done, uint64_t timeout)
{
	struct mapped *queue = state;

	(void)timeout;
	*done = queue->done;
	queue->done = NULL;
	return 1;
}

static void mapped_forget(void *state, unsigned file)
{
	struct mapping *mapping = &((struct mapped *)state)->files[file];

	if (mapping->start) {
		munmap(mapping->start, mapping->size);
		mapping->start = NULL;
	}
}

static void mapped_close(void *state)
{
	unsigned count = ((struct mapped *)state)->config.file_count;

	for (unsigned file = 0; file < count; file++)
		mapped_forget(state, file);
	if (count)
		pthread_setspecific(own_queue, NULL);
}

const struct sb_queue_ops sb_mmap_queue = {
	.name = "mmap",
	.size = mapped_size,
	.open = mapped_open,
	.submit = mapped_submit,
	.reap = mapped_reap,
	.forget = mapped_forget,
	.close = mapped_close,
};
