#include "discovery/maps.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "base/file.h"
#include "discovery/procfs.h"

static bool take_number(char **next, int base, char separator, uint64_t *ret)
{
	char *end;
	*ret = strtoull(*next, &end, base);
	if (end == *next || (*end && *end != separator))
		return false;
	*next = *end ? end + 1 : end;
	return true;
}

int maps_parse_line(char *line, struct mapping *ret)
{
	line[strcspn(line, "\n")] = '\0';
	char *next = line;
	if (!take_number(&next, 16, '-', &ret->start) || !take_number(&next, 16, ' ', &ret->end) ||
	    strnlen(next, 5) < 5)
		return -EBADMSG;
	ret->executable = next[2] == 'x';
	next += 5;

	uint64_t major, minor, inode;
	if (!take_number(&next, 16, ' ', &ret->offset) || !take_number(&next, 16, ':', &major) ||
	    !take_number(&next, 16, ' ', &minor) || !take_number(&next, 10, ' ', &inode))
		return -EBADMSG;
	ret->device = makedev(major, minor);
	ret->inode = inode;

	next += strspn(next, " ");
	ret->deleted = proc_strip_deleted(next);
	ret->path = next;
	return 0;
}

int maps_for_each(int proc_fd, int (*visit)(const struct mapping *mapping, void *context),
		  void *context)
{
	CLEANUP(closep) int fd = openat(proc_fd, "maps", O_RDONLY | O_CLOEXEC);
	CLEANUP(fclosep) FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	if (!file)
		return error_code(errno);
	TAKE_FD(fd);

	char line[PATH_MAX + 256];
	bool at_line_start = true;
	for (size_t n = 0; fgets_unlocked(line, sizeof(line), file); n++) {
		if (n == MAPS_MAX_LINES)
			return -EFBIG;
		// The rest of an overlong path must not pass for a line of its own.
		bool is_line = at_line_start;
		at_line_start = strchr(line, '\n');
		struct mapping mapping;
		if (!is_line || maps_parse_line(line, &mapping) < 0)
			continue;
		int r = visit(&mapping, context);
		if (r)
			return r;
	}
	return ferror(file) ? error_code(errno) : 0;
}
