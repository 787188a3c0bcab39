/* Submits an operation that no queue knows, and prints what each queue made of it. */
#include <stdio.h>
#include <stdlib.h>

#include "block/queue.h"

static void submit_to(const struct sb_queue_ops *ops)
{
	static char memory[4096];
	int file = fileno(stdout), error = 0;
	struct sb_queue_config config = { .depth = 1,
					  .files = &file,
					  .file_count = 1,
					  .memory = memory,
					  .memory_size = sizeof(memory) };
	struct sb_io io = { .op = SB_SYNC + 1, .buffer = memory }, *ios = &io;
	void *queue = calloc(1, ops->size(&config));

	if (queue && ops->open(queue, &config) == 0) {
		unsigned taken = ops->submit(queue, &ios, 1, &error);

		printf("%s took %u: %s\n", ops->name, taken, error == -EINVAL ? "EINVAL" : "other");
	}
	free(queue);
}

int main(void)
{
	submit_to(&sb_uring_queue);
	submit_to(&sb_aio_queue);
	submit_to(&sb_sync_queue);
	return 0;
}
