#include "s3/picker.h"

#include <stdlib.h>

#define KEY_DIGITS 8
#define DIRECTORY_DIGITS 4

struct sb_key_state {
	uint32_t version; /* the last one sent */
	uint16_t readers;
	bool changing;
	bool present; /* false too after a change that failed, when nobody knows */
};

struct sb_written_key {
	STAILQ_ENTRY(sb_written_key) link;
	uint64_t index, ended;
};

static bool is_change(enum sb_verb verb)
{
	return verb == SB_PUT || verb == SB_DELETE;
}

static uint64_t weight(const struct sb_picker *picker, enum sb_verb verb)
{
	return sb_verb_plan(picker->job, verb)->weight;
}

static bool init_tracking(struct sb_picker *picker)
{
	const struct sb_s3_job *job = picker->job;

	picker->owned = sb_share(job->objects, picker->threads, picker->thread);
	picker->quota = job->op_limit / job->objects * picker->owned +
			sb_share(job->op_limit % job->objects, picker->threads, picker->thread);
	picker->states = calloc(picker->owned + 1, sizeof(*picker->states));
	for (uint64_t i = 0; picker->states && job->prefilled && i < picker->owned; i++)
		picker->states[i] = (struct sb_key_state){ .version = 1, .present = true };
	return picker->states;
}

bool sb_picker_init(struct sb_picker *picker, const struct sb_worker *worker)
{
	const struct sb_plan *plan = &worker->run->plan;

	*picker = (struct sb_picker){ .run = worker->run,
				      .job = worker->run->job,
				      .random = sb_random_stream(plan->seed, worker->index),
				      .drawn = SB_VERBS,
				      .thread = worker->index,
				      .threads = plan->threads };
	STAILQ_INIT(&picker->written);
	sb_shuffle_init(&picker->shuffle, picker->job->objects, plan->seed);
	for (int verb = 0; verb < SB_VERBS; verb++)
		picker->total_weight += weight(picker, verb);
	return !picker->job->tracked || init_tracking(picker);
}

static uint64_t take_oldest_key(struct sb_picker *picker)
{
	struct sb_written_key *oldest = STAILQ_FIRST(&picker->written);
	uint64_t index = oldest->index;

	STAILQ_REMOVE_HEAD(&picker->written, link);
	free(oldest);
	return index;
}

void sb_picker_free(struct sb_picker *picker)
{
	while (!STAILQ_EMPTY(&picker->written))
		take_oldest_key(picker);
	free(picker->states);
}

static enum sb_verb draw_verb(struct sb_picker *picker)
{
	uint64_t lot = sb_random_below(&picker->random, picker->total_weight);
	enum sb_verb verb = 0;

	for (; lot >= weight(picker, verb); verb++)
		lot -= weight(picker, verb);
	return verb;
}

static uint64_t directory_of(const struct sb_s3_job *job, uint64_t index)
{
	return job->prefixes > 1 ? index % job->prefixes + 1 : 0;
}

void sb_task_aim(const struct sb_s3_job *job, struct sb_task *task, uint64_t index, uint64_t pass)
{
	const uint64_t *sizes = job->sizes.data, *offsets = job->name_offsets.data;

	task->content.index = index;
	task->directory = directory_of(job, index);
	task->size = sizes[index % (job->sizes.size / sizeof(*sizes))];
	task->length = task->verb == SB_GET || task->verb == SB_PUT ? task->size : 0;
	if (job->names.size) {
		task->key = (const char *)job->names.data + offsets[index];
		task->detail = sb_string_after(task->key);
		task->path = sb_string_after(task->detail);
	}
	/* Passes over the objects take each range in turn, from a different start in each. */
	if (task->verb == SB_GET && job->range_size && task->size > job->range_size) {
		uint64_t ranges = (task->size - 1) / job->range_size + 1;

		task->offset = (sb_mix(index) % ranges + pass) % ranges * job->range_size;
		task->length = sb_min(job->range_size, task->size - task->offset);
	}
}

/* The put keeps its size, so that the mix of sizes stays as it was asked for. */
static void move_to_idle_key(struct sb_picker *picker, struct sb_task *task, uint64_t now)
{
	const struct sb_written_key *oldest = STAILQ_FIRST(&picker->written);
	struct sb_s3_job *job = picker->job;

	if (oldest && now >= oldest->ended + job->overwrite_interval) {
		task->content.index = take_oldest_key(picker);
	} else {
		task->content.index = job->objects + job->extra_keys++;
		sb_run_count(picker->run, "extra_keys", 1);
	}
	task->directory = directory_of(job, task->content.index);
}

/* Without the memory for this, the key is just not used again. */
static void note_written_key(struct sb_picker *picker, const struct sb_task *task, uint64_t now)
{
	struct sb_written_key *key = malloc(sizeof(*key));

	if (!key)
		return;
	*key = (struct sb_written_key){ .index = task->content.index, .ended = now };
	STAILQ_INSERT_TAIL(&picker->written, key, link);
}

/* All threads follow one walk, so that a pass takes each object once. */
static enum sb_pick pick_shared(struct sb_picker *picker, struct sb_task *task, uint64_t now)
{
	struct sb_s3_job *job = picker->job;
	const uint32_t *versions = job->versions.data;
	uint64_t stride = task->verb == SB_DELETE && job->batch ? job->batch : 1;
	uint64_t turn, index, pass;

	do {
		turn = atomic_fetch_add_explicit(&job->cursors[task->verb], stride,
						 memory_order_relaxed);
		pass = turn / job->objects;
		index = turn % job->objects;
		if (pass && (task->verb == SB_DELETE || job->versions.size))
			return SB_PICK_NEVER;
		if (job->shuffled)
			index = sb_shuffle_at(&picker->shuffle, index);
	} while (job->versions.size && !versions[index]);
	if (stride > 1) {
		uint64_t end = job->op_limit ? sb_min(job->op_limit, job->objects) : job->objects;

		if (index >= end)
			return SB_PICK_NEVER;
		task->count = sb_min(stride, end - index);
	}
	sb_task_aim(job, task, index, pass);
	if (task->verb == SB_PUT)
		task->content.version = pass + 1 + job->prefilled;
	else
		task->content.version = job->versions.size ? versions[index] : 1;
	if (task->verb == SB_PUT && pass && job->overwrite_interval) {
		move_to_idle_key(picker, task, now);
		task->content.version = turn; /* a key may come twice in a pass, with other data */
	}
	return SB_PICKED;
}

static bool suits(const struct sb_key_state *state, enum sb_verb verb)
{
	return !state->changing && (state->present || verb == SB_PUT) &&
	       !(state->readers && is_change(verb));
}

static bool pick_owned(struct sb_picker *picker, struct sb_task *task)
{
	for (uint64_t tries = 0; tries < picker->owned; tries++) {
		uint64_t turn = picker->cursors[task->verb]++, place = turn % picker->owned;
		struct sb_key_state *state = &picker->states[place];

		if (!suits(state, task->verb))
			continue;
		sb_task_aim(picker->job, task, place * picker->threads + picker->thread,
			    turn / picker->owned);
		state->changing = is_change(task->verb);
		state->readers += !state->changing;
		task->content.version = state->version += task->verb == SB_PUT;
		task->state = state;
		picker->in_use++;
		return true;
	}
	return false;
}

static enum sb_pick pick_tracked(struct sb_picker *picker, struct sb_task *task)
{
	if (pick_owned(picker, task))
		return SB_PICKED;
	if (picker->in_use)
		return SB_PICK_LATER;
	/* Nothing is left. Where puts keep up with deletes, that is only bad luck. */
	if (weight(picker, SB_PUT) < weight(picker, SB_DELETE))
		return SB_PICK_NEVER;
	task->verb = SB_PUT;
	return pick_owned(picker, task) ? SB_PICKED : SB_PICK_NEVER;
}

static enum sb_pick pick_object(struct sb_picker *picker, struct sb_task *task, uint64_t now)
{
	struct sb_s3_job *job = picker->job;
	bool written =
		is_change(task->verb) || (job->tracked && job->verify && task->verb != SB_LIST);

	task->prefix = written ? job->write_prefix.data : job->read_prefix.data;
	task->content.salt = written ? job->write_salt : job->read_salt;
	if (task->verb == SB_LIST) {
		task->directory = directory_of(job, job->cursors[SB_LIST]++);
		return SB_PICKED;
	}
	return written && job->tracked ? pick_tracked(picker, task)
				       : pick_shared(picker, task, now);
}

static bool take_turn(struct sb_picker *picker)
{
	struct sb_s3_job *job = picker->job;

	if (!job->op_limit)
		return true;
	if (job->tracked)
		return picker->quota && picker->quota--;
	return job->ops_taken++ < job->op_limit;
}

static void release(struct sb_picker *picker, const struct sb_task *task)
{
	picker->in_use--;
	task->state->readers -= !task->state->changing;
	task->state->changing = false;
}

enum sb_pick sb_pick(struct sb_picker *picker, struct sb_task *task, uint64_t now)
{
	struct sb_s3_job *job = picker->job;
	enum sb_pick pick;

	if (picker->drawn == SB_VERBS) {
		if (!take_turn(picker))
			return SB_PICK_NEVER;
		picker->drawn = draw_verb(picker);
	}
	*task = (struct sb_task){ .verb = picker->drawn, .count = 1 };
	pick = pick_object(picker, task, now);
	if (pick != SB_PICKED)
		return pick;
	picker->drawn = SB_VERBS;
	if (!job->byte_limit || atomic_fetch_add(&job->bytes_taken, task->length) < job->byte_limit)
		return SB_PICKED;
	if (task->state) {
		task->state->version -= task->verb == SB_PUT;
		release(picker, task);
	}
	return SB_PICK_NEVER;
}

void sb_picker_settle(struct sb_picker *picker, const struct sb_task *task, bool succeeded,
		      uint64_t now)
{
	if (task->verb == SB_PUT && picker->job->overwrite_interval)
		note_written_key(picker, task, now);
	if (!task->state)
		return;
	if (is_change(task->verb))
		task->state->present = succeeded && task->verb == SB_PUT;
	release(picker, task);
}

void sb_picker_report(const struct sb_picker *picker, struct sb_text *out)
{
	for (uint64_t place = 0; place < picker->owned; place++) {
		const struct sb_key_state *state = &picker->states[place];

		if (!state->present || state->changing)
			continue;
		sb_text_add(out, "holds ");
		sb_text_add_number(out, place * picker->threads + picker->thread, 1);
		sb_text_add(out, " ");
		sb_text_add_number(out, state->version, 1);
		sb_text_add(out, "\n");
	}
}

void sb_task_add_prefix(const struct sb_task *task, struct sb_text *out)
{
	sb_text_add(out, task->prefix);
	if (task->directory) {
		sb_text_add_number(out, task->directory - 1, DIRECTORY_DIGITS);
		sb_text_add(out, "/");
	}
}

void sb_task_add_key(const struct sb_task *task, struct sb_text *out)
{
	if (task->key)
		sb_text_add(out, task->key);
	else
		sb_task_add_prefix(task, out);
	if (!task->key && task->verb != SB_LIST)
		sb_text_add_number(out, task->content.index, KEY_DIGITS);
}
