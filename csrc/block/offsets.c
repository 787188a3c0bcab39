#include "block/offsets.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "block/turns.h"
#include "core/clock.h"

#define NOTHING_POSTPONED (-1)
#define MIXED (-1)

static uint64_t extent_start(const struct sb_block_job *job, uint64_t extent)
{
	const uint64_t *ends = job->extents.data;
	uint64_t count = SB_COUNT(job->extents, uint64_t), place = extent % count;

	return extent / count * ends[count - 1] + (place ? ends[place - 1] : 0);
}

/* Those that start in time to hold the smallest size. The last may be cut short. */
static uint64_t count_extents(const struct sb_block_job *job, uint64_t length)
{
	uint64_t in_cycle = SB_COUNT(job->extents, uint64_t), last = length - job->smallest;
	uint64_t count = last / extent_start(job, in_cycle) * in_cycle;

	while (extent_start(job, count) <= last)
		count++;
	return count;
}

static void init_region(struct sb_region *region, const struct sb_region_plan *plan,
			const struct sb_block_job *job)
{
	uint64_t places = job->verify_key ? count_extents(job, plan->length)
					  : (plan->length - job->smallest) / job->align + 1;

	region->plan = *plan;
	region->turn = plan->first_turn;
	region->positions[SB_READ] = region->positions[SB_WRITE] = plan->first_byte;
	region->bytes_left = plan->byte_limit;
	region->pass_left = plan->length;
	sb_shuffle_init(&region->shuffle, places, plan->order);
	if (job->skew == SB_ZIPF)
		sb_zipf_init(&region->zipf, places, job->skew_by);
}

static int only_op(const struct sb_block_job *job)
{
	for (enum sb_op op = SB_READ; op <= SB_TRIM; op++)
		if (sb_weight(job, op) == SB_CERTAIN)
			return (int)op;
	return MIXED;
}

int sb_offsets_init(struct sb_offsets *offsets, const struct sb_block_job *job, unsigned thread,
		    const struct sb_plan *run_plan, const struct sb_io *ios)
{
	struct sb_plan capped = { .threads = run_plan->threads,
				  .seed = run_plan->seed,
				  .poisson = run_plan->poisson,
				  .rate = job->cap };
	const struct sb_region_plan *plan = job->regions.data;
	const struct sb_region_plan *end = plan + job->regions.size / sizeof(*plan);
	unsigned count = 0;

	while (plan < end && plan->thread != thread)
		plan++;
	while (plan + count < end && plan[count].thread == thread)
		count++;
	*offsets = (struct sb_offsets){
		.job = job,
		.random = sb_random_stream(run_plan->seed, thread),
		.regions = calloc(count + 1, sizeof(struct sb_region)),
		.region_count = count,
		.order = calloc(count + 1, sizeof(unsigned)),
		.passed = count,
		.ops_left = ((const uint64_t *)job->op_limits.data)[thread],
		.simple = count == 1 && job->smallest == job->largest && !job->repeats &&
			  job->random_reads == SB_CERTAIN && job->random_writes == SB_CERTAIN &&
			  !job->skew && !job->verify_key && !job->trims_first && job->cap == 0 &&
			  !sb_opens_files(job),
		.only_op = only_op(job),
		.ios = ios,
		.postponed = NOTHING_POSTPONED,
	};
	if (!offsets->regions || !offsets->order)
		return -ENOMEM;
	sb_pacer_init(&offsets->cap, &capped, thread, sb_now());
	for (unsigned i = 0; i < count; i++) {
		init_region(&offsets->regions[i], &plan[i], job);
		offsets->unspent += !sb_is_spent(job, &offsets->regions[i]);
	}
	return 0;
}

void sb_offsets_free(struct sb_offsets *offsets)
{
	free(offsets->regions);
	free(offsets->order);
}

/* A pure load uses up no random numbers. */
static enum sb_op draw_op(struct sb_random *random, const uint64_t *weights)
{
	enum sb_op op = 0;
	uint64_t draw;

	while (!weights[op])
		op++;
	if (weights[op] == SB_CERTAIN)
		return op;
	for (draw = sb_random_next(random) >> 32; draw >= weights[op]; op++)
		draw -= weights[op];
	return op;
}

static enum sb_op choose_op(struct sb_offsets *offsets)
{
	const struct sb_block_job *job = offsets->job;
	enum sb_op op = draw_op(&offsets->random, job->weights.data);
	uint64_t now;

	if (op != job->capped_op || !sb_pacer_is_on(&offsets->cap))
		return op;
	if ((now = sb_now()) < offsets->cap.due)
		return op == SB_READ ? SB_WRITE : SB_READ;
	sb_pacer_take(&offsets->cap, now);
	return op;
}

static const struct sb_size_share *sizes_of(const struct sb_block_job *job, enum sb_op op)
{
	return (op == SB_READ ? job->read_sizes : job->write_sizes).data;
}

/* Near a limit, a size that no longer fits gives way to the largest that does. */
static uint64_t draw_size(struct sb_offsets *offsets, enum sb_op op, uint64_t most)
{
	const struct sb_size_share *first = sizes_of(offsets->job, op);
	const struct sb_size_share *share = first;

	if (share->below < SB_CERTAIN) {
		uint64_t draw = sb_random_below(&offsets->random, SB_CERTAIN);

		while (draw >= share->below)
			share++;
	}
	while (share > first && share->size > most)
		share--;
	return share->size;
}

static uint64_t turn_after(const struct sb_region *region, uint64_t turn)
{
	turn += region->plan.turn_step;
	return turn < region->shuffle.count ? turn : region->plan.first_turn;
}

static uint64_t zoned_place(struct sb_random *random, const struct sb_zone *zone, uint64_t places)
{
	double draw = sb_random_unit(random);
	uint64_t first, end;

	while (draw >= zone->below)
		zone++;
	first = sb_min((uint64_t)(zone->start * (double)places + 0.5), places - 1);
	end = sb_min((uint64_t)(zone->end * (double)places + 0.5), places);
	return end > first ? first + sb_random_below(random, end - first) : first;
}

/* A draw that falls outside the range is made again. */
static double normal_share(struct sb_random *random, double deviation)
{
	for (;;) {
		double radius = sqrt(-2 * log1p(-sb_random_unit(random)));
		double share = 0.5 + deviation * radius * cos(2 * M_PI * sb_random_unit(random));

		if (share >= 0 && share < 1)
			return share;
	}
}

static uint64_t skewed_rank(struct sb_offsets *offsets, const struct sb_region *region)
{
	const struct sb_block_job *job = offsets->job;
	uint64_t count = region->shuffle.count;
	double share;

	if (job->skew == SB_ZIPF)
		return sb_zipf_next(&region->zipf, &offsets->random);
	share = job->skew == SB_PARETO ? pow(sb_random_unit(&offsets->random), job->skew_by)
				       : normal_share(&offsets->random, job->skew_by);
	return sb_min((uint64_t)(share * (double)count), count - 1);
}

static uint64_t random_position(struct sb_offsets *offsets, struct sb_region *region, uint64_t size)
{
	const struct sb_block_job *job = offsets->job;
	uint64_t place, last = region->plan.length - size;

	if (job->skew) {
		/* Shuffled, so that the popular blocks are not neighbours. */
		place = sb_shuffle_at(&region->shuffle, skewed_rank(offsets, region));
	} else if (job->zones.size) {
		place = zoned_place(&offsets->random, job->zones.data, region->shuffle.count);
	} else if (job->repeats) {
		place = sb_random_below(&offsets->random, region->shuffle.count);
	} else {
		place = sb_shuffle_at(&region->shuffle, region->turn);
		region->turn = turn_after(region, region->turn);
	}
	return place * job->align <= last ? place * job->align : last - last % job->align;
}

/* A cursor that leaves the region comes in again at the other end. */
static uint64_t wrapped(const struct sb_region *region, uint64_t position, uint64_t size)
{
	uint64_t last = region->plan.length - size;

	if (position <= last)
		return position;
	return (int64_t)position < 0 ? last - last % size : 0;
}

static uint64_t claim_shared(const struct sb_block_job *job, const struct sb_region *region,
			     uint64_t size, uint64_t step)
{
	_Atomic uint64_t *cursor = &job->cursors[region->plan.cursor].position;
	uint64_t seen = atomic_load_explicit(cursor, memory_order_relaxed), position;

	do
		position = wrapped(region, seen, size);
	while (!atomic_compare_exchange_weak_explicit(cursor, &seen, position + step,
						      memory_order_relaxed, memory_order_relaxed));
	return position;
}

static uint64_t next_position(struct sb_offsets *offsets, struct sb_region *region, enum sb_op op,
			      uint64_t size)
{
	const struct sb_block_job *job = offsets->job;
	uint64_t *cursor = &region->positions[job->split_cursors && op == SB_WRITE];
	uint64_t position, step = job->has_stride ? job->stride : size;

	if (sb_random_chance(&offsets->random,
			     op == SB_READ ? job->random_reads : job->random_writes))
		position = random_position(offsets, region, size);
	else if (region->plan.cursor != SB_OWN_CURSOR)
		position = claim_shared(job, region, size, step);
	else
		position = wrapped(region, *cursor, size);
	*cursor = position + step;
	return position;
}

static void place(struct sb_offsets *offsets, struct sb_region *region, struct sb_io *io)
{
	uint64_t most = sb_min(region->bytes_left, region->pass_left);

	io->op = choose_op(offsets);
	/* The last bytes of a limit may be too few for one operation, but not for the other. */
	if (sizes_of(offsets->job, io->op)->size > most)
		io->op = io->op == SB_READ ? SB_WRITE : SB_READ;
	io->size = draw_size(offsets, io->op, most);
	io->offset = region->plan.start + next_position(offsets, region, io->op, io->size);
}

static bool collides(const struct sb_offsets *offsets, const struct sb_io *io)
{
	for (const struct sb_io *other = offsets->ios; other < offsets->ios + offsets->job->depth;
	     other++)
		if (other->in_flight && other->offset == io->offset && other->file == io->file &&
		    (other->op == SB_WRITE || io->op == SB_WRITE))
			return true;
	return false;
}

/* After each so many writes, after each pass, and after the last that the limits allow. */
static bool is_backlog_due(const struct sb_offsets *offsets, const struct sb_region *region)
{
	const struct sb_block_job *job = offsets->job;
	uint64_t written = region->plan.written;

	return region->reads <
		       written - written % sb_min(job->verify_backlog, region->shuffle.count) ||
	       (job->unlink_each_pass &&
		region->reads < written - written % region->shuffle.count) ||
	       written - region->reads >= offsets->ops_left ||
	       region->unread_bytes + job->smallest > region->bytes_left;
}

static void place_extent(const struct sb_block_job *job, const struct sb_region *region,
			 uint64_t extent, struct sb_io *io)
{
	uint64_t start = extent_start(job, extent), length = region->plan.length;

	io->size =
		sb_min(extent_start(job, extent + 1), length - length % job->verify_unit) - start;
	io->offset = region->plan.start + start;
}

/*
 * A verifying thread writes its blocks in one fixed order, again and again. So the count of its
 * writes alone says which blocks hold data, and how often each was written.
 */
static bool place_verified(struct sb_offsets *offsets, struct sb_region *region, struct sb_io *io)
{
	const struct sb_block_job *job = offsets->job;
	uint64_t blocks = region->shuffle.count, written = region->plan.written, turn;
	bool shuffled = job->random_writes, mixed = sb_weight(job, SB_WRITE);

	if (offsets->postponed != NOTHING_POSTPONED)
		io->op = offsets->postponed;
	else if (job->verify_backlog)
		io->op = is_backlog_due(offsets, region) ? SB_READ : SB_WRITE;
	else
		io->op = written ? choose_op(offsets) : SB_WRITE;
	if (io->op == SB_WRITE || !written)
		turn = written % blocks;
	else if (mixed && shuffled && !job->verify_backlog)
		turn = sb_random_below(&offsets->random, sb_min(written, blocks));
	else
		turn = region->reads % sb_min(written, blocks);
	io->generation = written / blocks + (io->op == SB_WRITE || turn < written % blocks);
	place_extent(job, region, shuffled ? sb_shuffle_at(&region->shuffle, turn) : turn, io);
	offsets->postponed = mixed && collides(offsets, io) ? io->op : NOTHING_POSTPONED;
	if (offsets->postponed != NOTHING_POSTPONED)
		return false;
	io->in_flight = true;
	region->plan.written += io->op == SB_WRITE;
	region->reads += io->op == SB_READ;
	region->unread_bytes += io->op == SB_READ ? -(uint64_t)io->size : io->size;
	if (job->reads_once && region->reads == sb_min(written, blocks))
		region->bytes_left = io->size;
	return true;
}

static void spend(struct sb_offsets *offsets, struct sb_region *region, uint64_t ops,
		  uint64_t bytes)
{
	if (offsets->ops_left != SB_UNLIMITED)
		offsets->ops_left -= ops;
	if (region->bytes_left != SB_UNLIMITED) {
		region->bytes_left -= sb_min(bytes, region->bytes_left);
		offsets->unspent -= sb_is_spent(offsets->job, region);
	}
}

static void move_to_next_region(struct sb_offsets *offsets)
{
	if (++offsets->current == offsets->region_count)
		offsets->current = 0;
	offsets->visited = 0;
}

static void choose_region(struct sb_offsets *offsets, const struct sb_region *last, uint64_t size)
{
	const struct sb_block_job *job = offsets->job;

	if (sb_burst_goes_on(offsets, last))
		return;
	if (job->file_order == SB_FILES_AT_RANDOM)
		offsets->current = sb_random_below(&offsets->random, offsets->region_count);
	else if (job->file_order == SB_FILES_IN_TURN ||
		 (offsets->visited += size) + job->smallest > last->plan.length)
		move_to_next_region(offsets);
}

static struct sb_region *unspent_region(struct sb_offsets *offsets)
{
	while (sb_is_spent(offsets->job, &offsets->regions[offsets->current]))
		move_to_next_region(offsets);
	return &offsets->regions[offsets->current];
}

/* Sets op, offset and size; false if it must wait. */
static bool place_any(struct sb_offsets *offsets, struct sb_region *region, struct sb_io *io)
{
	struct sb_io *trimmed = &offsets->trimmed;

	if (offsets->job->verify_key)
		return place_verified(offsets, region, io);
	if (trimmed->size) {
		io->op = SB_WRITE;
		io->offset = trimmed->offset;
		io->size = trimmed->size;
		trimmed->size = 0;
		return true;
	}
	place(offsets, region, io);
	if (offsets->job->trims_first) {
		*trimmed = *io;
		io->op = SB_TRIM;
	}
	return true;
}

static __attribute__((noinline)) bool next_general(struct sb_offsets *offsets, struct sb_io *io)
{
	const struct sb_block_job *job = offsets->job;
	struct sb_region *region =
		sb_opens_files(job) ? sb_turns_current(offsets) : unspent_region(offsets);

	if (!region)
		return false;
	io->file = region->plan.file;
	io->region = region - offsets->regions;
	if (!place_any(offsets, region, io))
		return false;
	if (sb_opens_files(job))
		sb_turns_hold(offsets, region);
	if (job->verify_backlog && io->op == SB_WRITE)
		return true; /* it counts towards the limits once it is read */
	if (offsets->trimmed.size) {
		spend(offsets, region, 1, 0);
		return true;
	}
	spend(offsets, region, 1, io->size);
	if (sb_opens_files(job))
		sb_turns_advance(offsets, region, io->size);
	else
		choose_region(offsets, region, io->size);
	return true;
}

static __attribute__((noinline)) void look_ahead(struct sb_offsets *offsets)
{
	struct sb_region *region = offsets->regions;
	uint64_t turn = region->turn, step = region->plan.turn_step;

	if (turn + SB_SHUFFLE_BATCH * step < region->shuffle.count)
		for (unsigned i = SB_SHUFFLE_BATCH; i--; turn += step)
			offsets->ahead[i] = turn;
	else
		for (unsigned i = SB_SHUFFLE_BATCH; i--; turn = turn_after(region, turn))
			offsets->ahead[i] = turn;
	region->turn = turn;
	sb_shuffle_batch(&region->shuffle, offsets->ahead);
}

/* The commonest job, with the choices that it doesn't need taken out of the loop. */
static unsigned next_simple(struct sb_offsets *offsets, struct sb_io **ios, unsigned count)
{
	struct sb_region *region = offsets->regions;
	uint64_t size = offsets->job->smallest;
	int only = offsets->only_op;
	uint64_t start = region->plan.start, align = offsets->job->align;
	unsigned file = region->plan.file, ahead = offsets->ahead_count;

	count = sb_min(count, offsets->ops_left);
	if (count * size > region->bytes_left)
		count = region->bytes_left / size;
	for (unsigned i = 0; i < count; i++) {
		struct sb_io *io = ios[i];

		if (!ahead) {
			look_ahead(offsets);
			ahead = SB_SHUFFLE_BATCH;
		}
		io->offset = start + offsets->ahead[--ahead] * align;
		io->size = size;
		io->file = file;
		io->op = only != MIXED ? (enum sb_op)only
				       : draw_op(&offsets->random, offsets->job->weights.data);
	}
	offsets->ahead_count = ahead;
	spend(offsets, region, count, count * size);
	return count;
}

unsigned sb_offsets_next(struct sb_offsets *offsets, struct sb_io **ios, unsigned count)
{
	unsigned placed = 0;

	if (offsets->simple && sb_offsets_remain(offsets))
		return next_simple(offsets, ios, count);
	while (placed < count && sb_offsets_remain(offsets) && next_general(offsets, ios[placed]))
		placed++;
	return placed;
}
