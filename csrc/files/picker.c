#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files/worker.h"

#define LEAVES_PER_PARENT 1000
#define SUFFIX ".r"

void sb_files_picker_init(struct sb_file_worker *self)
{
	const struct sb_files_job *job = self->job;
	uint64_t seed = self->worker->run->plan.seed;

	self->share = ((const struct sb_file_share *)job->shares.data)[self->worker->index];
	self->renamed = self->share.head;
	self->random = sb_random_stream(seed, self->worker->index);
	sb_shuffle_init(&self->file_order, sb_max(job->fixed_files, 1), seed);
	sb_shuffle_init(&self->directory_order, sb_max(job->fixed_directories, 1), seed);
	for (int op = 0; op < SB_FILE_OPS; op++) {
		self->total_weight += sb_file_weight(job, op);
		self->turns[op] = self->worker->index;
		self->leaves[op].parent = self->leaves[op].file = -1;
	}
}

static void close_leaf(struct sb_leaf *leaf)
{
	if (leaf->file >= 0)
		close(leaf->file);
	if (leaf->parent >= 0)
		close(leaf->parent);
	leaf->parent = leaf->file = -1;
}

void sb_files_picker_free(struct sb_file_worker *self)
{
	for (int op = 0; op < SB_FILE_OPS; op++)
		close_leaf(&self->leaves[op]);
}

static enum sb_file_op draw_op(struct sb_file_worker *self)
{
	uint64_t draw = sb_random_below(&self->random, self->total_weight);
	enum sb_file_op op = 0;

	for (; draw >= sb_file_weight(self->job, op); op++)
		draw -= sb_file_weight(self->job, op);
	return op;
}

/* The threads take turns through one order, so a pass has each file once. */
static void pick_fixed(struct sb_file_worker *self, struct sb_file_task *task)
{
	const struct sb_shuffle *order =
		task->op == SB_FILE_LIST ? &self->directory_order : &self->file_order;
	/* Each operation has its own start, or a read would follow a stat of the same file. */
	uint64_t start = self->job->shuffled ? order->count / SB_FILE_OPS * task->op : 0;
	uint64_t turn = (start + self->turns[task->op]) % order->count;

	self->turns[task->op] += self->worker->run->plan.threads;
	task->number = self->job->shuffled ? sb_shuffle_at(order, turn) : turn;
	task->salt = self->job->fixed_salt;
}

static bool pick_changing(struct sb_file_worker *self, struct sb_file_task *task)
{
	struct sb_file_share *share = &self->share;
	uint64_t creates = sb_file_weight(self->job, SB_FILE_CREATE);
	bool is_balanced = creates && creates >= sb_file_weight(self->job, SB_FILE_DELETE);
	bool is_full = share->tail - share->head >= share->most;

	/* By chance, a mix that does not drain the files can still find none for a moment. */
	if (task->op != SB_FILE_CREATE && share->head == share->tail && is_balanced)
		task->op = SB_FILE_CREATE;
	if (task->op == SB_FILE_CREATE && is_full &&
	    creates <= sb_file_weight(self->job, SB_FILE_DELETE))
		task->op = SB_FILE_DELETE;
	if (task->op == SB_FILE_CREATE ? is_full : share->head == share->tail)
		return false;
	if (task->op == SB_FILE_CREATE) {
		task->number = share->tail++;
	} else if (task->op != SB_FILE_RENAME) {
		task->number = share->head++;
	} else {
		if (self->renamed >= share->tail) {
			self->renamed = share->head;
			self->has_suffix = !self->has_suffix;
		}
		task->number = self->renamed = sb_max(self->renamed, share->head);
	}
	task->salt = self->job->changing_salt;
	return true;
}

static bool is_fixed(const struct sb_files_job *job, enum sb_file_op op)
{
	return sb_files_are_named(job) || op == SB_FILE_STAT || op == SB_FILE_LIST ||
	       (op == SB_FILE_READ && !job->reads_back);
}

bool sb_files_pick(struct sb_file_worker *self, struct sb_file_task *task)
{
	const struct sb_files_job *job = self->job;
	const uint64_t *sizes = job->sizes.data;

	task->op = draw_op(self);
	if (is_fixed(job, task->op))
		pick_fixed(self, task);
	else if (!pick_changing(self, task))
		return false;
	task->size = sb_files_are_named(job) ? SB_UNKNOWN_SIZE
					     : sizes[task->number % SB_COUNT(job->sizes, uint64_t)];
	task->moved = task->entries = task->own_time = 0;
	task->wrong = NULL;
	task->judged = NULL;
	task->name[0] = '\0';
	return true;
}

/* Returns the end of the text. snprintf() would add a tenth to the cost of a cached stat. */
static char *put_number(char *out, uint64_t number, const char *suffix)
{
	char digits[SB_NUMBER_SIZE], *first = digits + sizeof(digits);

	do
		*--first = (char)('0' + number % 10);
	while (number /= 10);
	return stpcpy(mempcpy(out, first, digits + sizeof(digits) - first), suffix);
}

static int read_name(const struct sb_files_job *job, struct sb_file_task *task)
{
	uint64_t place = task->number + (task->op == SB_FILE_LIST ? job->fixed_files : 0), ends[2];
	ssize_t size = sizeof(ends);

	if (pread(job->files[SB_NAME_OFFSETS], ends, size, (off_t)(place * sizeof(*ends))) != size)
		return EIO;
	if (ends[1] <= ends[0] || ends[1] - ends[0] > sizeof(task->name))
		return ENAMETOOLONG;
	size = (ssize_t)(ends[1] - ends[0]);
	if (job->named.size) {
		task->judged = (const struct sb_named_file *)job->named.data + task->number;
		task->directory = job->files[task->judged->directory];
	}
	size = pread(job->files[SB_NAMES], task->name, size, (off_t)ends[0]) == size ? size : 0;
	task->name[size ? size - 1 : 0] = '\0';
	return size ? 0 : EIO;
}

/* Any kernel says so: it compares the mounts before it refuses to rename a dot. */
static bool is_on_another_mount(int directory, int parent)
{
	return renameat(parent, ".", directory, ".") && errno == EXDEV;
}

static int open_directory(int parent, uint64_t number, bool makes)
{
	char name[SB_NUMBER_SIZE];
	int directory;

	put_number(name, number, "");
	/* The root keeps others out. The kernel walks fastest where anyone may search. */
	if (makes && mkdirat(parent, name, 0711) && errno != EEXIST)
		return -1;
	directory = openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (directory < 0 || !is_on_another_mount(directory, parent))
		return directory;
	close(directory);
	errno = EXDEV;
	return -1;
}

/* Deletes leave a directory empty as they move on. It goes, or a long mix would fill the disk. */
static void remove_leaf(int root, const struct sb_leaf *leaf)
{
	char name[SB_NUMBER_SIZE];

	put_number(name, leaf->number % LEAVES_PER_PARENT, "");
	unlinkat(leaf->parent, name, AT_REMOVEDIR);
	if ((leaf->number + 1) % LEAVES_PER_PARENT)
		return;
	put_number(name, leaf->number / LEAVES_PER_PARENT, "");
	unlinkat(root, name, AT_REMOVEDIR);
}

static int open_leaf(struct sb_file_worker *self, enum sb_file_op op, uint64_t number)
{
	struct sb_leaf *leaf = &self->leaves[op];
	int root = self->job->files[SB_CHANGING_ROOT];

	if (leaf->file >= 0 && leaf->number == number)
		return 0;
	if (leaf->file >= 0 && op == SB_FILE_DELETE)
		remove_leaf(root, leaf);
	close_leaf(leaf);
	leaf->number = number;
	leaf->parent = open_directory(root, number / LEAVES_PER_PARENT, op == SB_FILE_CREATE);
	if (leaf->parent >= 0)
		leaf->file = open_directory(leaf->parent, number % LEAVES_PER_PARENT,
					    op == SB_FILE_CREATE);
	return leaf->file < 0 ? errno : 0;
}

static int locate_changing(struct sb_file_worker *self, struct sb_file_task *task)
{
	bool has_suffix = self->has_suffix != (task->number < self->renamed);
	int error = open_leaf(self, task->op, task->number / self->job->per_directory);

	if (error == EXDEV)
		task->wrong = "something was mounted over its directory";
	task->directory = self->leaves[task->op].file;
	put_number(task->name, task->number, has_suffix ? SUFFIX : "");
	if (task->op == SB_FILE_RENAME) {
		put_number(task->new_name, task->number, has_suffix ? "" : SUFFIX);
		self->renamed++;
	}
	return error;
}

int sb_files_locate(struct sb_file_worker *self, struct sb_file_task *task)
{
	const struct sb_files_job *job = self->job;
	bool is_leaf = task->op == SB_FILE_LIST;
	uint64_t leaf = is_leaf ? task->number : task->number / job->per_directory;
	char *end = task->name;

	if (!is_fixed(job, task->op))
		return locate_changing(self, task);
	task->directory = job->files[SB_FIXED_ROOT];
	if (sb_files_are_named(job))
		return read_name(job, task);
	end = put_number(end, leaf / LEAVES_PER_PARENT, "/");
	end = put_number(end, leaf % LEAVES_PER_PARENT, is_leaf ? "" : "/");
	if (!is_leaf)
		put_number(end, task->number, "");
	return 0;
}
