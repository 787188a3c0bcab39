/*
 * bare_files DIRECTORY COUNT create|stat|delete [alike]: the least that any tool could spend, which
 * is the system calls alone, in order and with no clock. Prints the CPU seconds of that operation.
 *
 * With `alike`, it asks of the kernel what storbench does: stats go by a path of three parts in a
 * shuffled order, and each file is looked at before it is deleted.
 */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NAME_SIZE 24

static const char data[4096];
static ssize_t file_size; /* as fio's: 0 where creates are measured */
static bool is_alike;

static int create_file(int directory, const char *name)
{
	int file = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL, 0666);

	if (file < 0 || (file_size && write(file, data, file_size) != file_size))
		return -1;
	return close(file);
}

static int stat_file(int directory, const char *name)
{
	struct stat status;

	return fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW);
}

static int delete_file(int directory, const char *name)
{
	return (is_alike && stat_file(directory, name)) || unlinkat(directory, name, 0);
}

static const struct {
	const char *name;
	int (*call)(int directory, const char *name);
} steps[] = { { "create", create_file }, { "stat", stat_file }, { "delete", delete_file } };

static double cpu_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Shuffled by a stride, which is a prime so that each file comes once. */
static void write_names(char *names, long files, bool from_root)
{
	for (long i = 0; i < files; i++)
		snprintf(names + i * NAME_SIZE, NAME_SIZE, from_root ? "0/0/%ld" : "%ld",
			 from_root ? i * 1061807 % files : i);
}

int main(int count, char **words)
{
	long files = count >= 4 ? strtol(words[2], NULL, 10) : 0;
	int root = files > 0 ? open(words[1], O_PATH | O_DIRECTORY) : -1, leaf;
	char *names = root < 0 ? NULL : calloc(files, NAME_SIZE);

	if (!names)
		errx(2, "usage: bare_files DIRECTORY COUNT create|stat|delete [alike]");
	if (mkdirat(root, "0", 0755) || mkdirat(root, "0/0", 0755) ||
	    (leaf = openat(root, "0/0", O_PATH | O_DIRECTORY)) < 0)
		err(1, "%s", words[1]);
	file_size = strcmp(words[3], "create") != 0 ? sizeof(data) : 0;
	is_alike = count > 4;
	for (size_t step = 0; step < sizeof(steps) / sizeof(*steps); step++) {
		bool from_root = is_alike && steps[step].call == stat_file;
		double began;

		write_names(names, files, from_root);
		began = cpu_seconds();
		for (long i = 0; i < files; i++)
			if (steps[step].call(from_root ? root : leaf, names + i * NAME_SIZE))
				err(1, "%s", steps[step].name);
		if (!strcmp(steps[step].name, words[3]))
			printf("%.9f\n", cpu_seconds() - began);
	}
	free(names);
	return 0;
}
