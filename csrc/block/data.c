#include "block/data.h"

#include <string.h>

#include "block/stamp.h"
#include "block/verify.h"

int sb_data_init(struct sb_data *data)
{
	int error = sb_payload_init(&data->payload);

	data->last = data->payload;
	data->random = sb_random_stream(data->payload.older[0], 0);
	return error;
}

void sb_data_fill(struct sb_data *data, const struct sb_block_job *job, struct sb_io *io)
{
	size_t zeros = job->zeros_per_sector;
	struct sb_payload again, *source = &data->payload;

	if (job->data_key) {
		sb_verify_fill(job, io);
		return;
	}
	if (sb_random_chance(&data->random, job->duplicates)) {
		again = data->last;
		source = &again;
	} else if (job->duplicates) {
		data->last = data->payload;
	}
	sb_payload_fill(source, io->buffer, io->size);
	for (size_t end = SB_SECTOR; zeros && end <= io->size; end += SB_SECTOR)
		memset((char *)io->buffer + end - zeros, 0, zeros);
	/* Stamps would make every block unique. */
	if (!job->duplicates)
		sb_stamp(io->buffer, io->size, io->offset);
}
