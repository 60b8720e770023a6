#include "discovery/cgroup_files.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>

#include "base/file.h"
#include "discovery/cgroup.h"

#define MAX_LEVELS 32
#define MAX_FILE_SIZE (64 * KIB)

/** A target can put anything at this path in its own root. */
static bool is_cgroup(int fd)
{
	struct statfs fs;
	return fd >= 0 && fstatfs(fd, &fs) == 0 &&
	       (fs.f_type == CGROUP_SUPER_MAGIC || fs.f_type == CGROUP2_SUPER_MAGIC);
}

/** The folder for a v1 controller if the host has one, else that on v2. */
static int open_cgroup(const struct process *process, const char *controller)
{
	CLEANUP(buf_deinit) struct buf text = BUF_INIT(CGROUP_MAX_TEXT);
	char path[PATH_MAX], top[64], full[sizeof(top) + sizeof(path)];
	if (file_read_all(process->proc_fd, "cgroup", &text) < 0)
		return -ENOENT;
	if (!cgroup_path(buf_str(&text), controller, path, sizeof(path))) {
		controller = "";
		if (!cgroup_path(buf_str(&text), controller, path, sizeof(path)))
			return -ENOENT;
	}
	snprintf(top, sizeof(top), "/sys/fs/cgroup/%s", controller);
	snprintf(full, sizeof(full), "%s%s", top, path);

	CLEANUP(closep) int fd = open(full, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (!is_cgroup(fd)) {
		closep(&fd);
		fd = process_resolve(process, top);
	}
	return is_cgroup(fd) ? TAKE_FD(fd) : -ENOENT;
}

/** The number after `key`, which starts a line, in a file. -1 if there is none, as for "max". */
static int64_t read_number(int dir_fd, const char *file, const char *key)
{
	CLEANUP(buf_deinit) struct buf text = BUF_INIT(MAX_FILE_SIZE);
	buf_putc(&text, '\n');
	const char *found =
		file_read_all(dir_fd, file, &text) == 0 ? strstr(buf_str(&text), key) : NULL;
	char *end = NULL;
	int64_t number = found ? strtoll(found + strlen(key), &end, 10) : 0;
	return found && end != found + strlen(key) ? number : -1;
}

static int64_t headroom_at(int fd)
{
	static const struct {
		const char *limit, *usage, *active_cache, *inactive_cache;
	} versions[] = {
		{ "memory.max", "memory.current", "\nactive_file ", "\ninactive_file " },
		{ "memory.limit_in_bytes", "memory.usage_in_bytes", "\ntotal_active_file ",
		  "\ntotal_inactive_file " },
	};
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
		int64_t limit = read_number(fd, versions[i].limit, "\n");
		if (limit < 0 || limit > INT64_MAX / 2)
			continue;
		return limit - read_number(fd, versions[i].usage, "\n") +
		       read_number(fd, "memory.stat", versions[i].active_cache) +
		       read_number(fd, "memory.stat", versions[i].inactive_cache);
	}
	return INT64_MAX;
}

int64_t cgroup_memory_headroom(const struct process *process)
{
	int64_t least = INT64_MAX;
	CLEANUP(closep) int fd = open_cgroup(process, "memory");
	for (int level = 0; level < MAX_LEVELS && is_cgroup(fd); level++) {
		int64_t headroom = headroom_at(fd);
		least = MIN(least, headroom);
		CLEANUP(closep) int child = fd;
		fd = openat(child, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
	}
	return least;
}

bool process_is_frozen(const struct process *process)
{
	struct proc_stat stat;
	if (proc_read_stat(process->proc_fd, &stat) == 0 &&
	    (stat.state == 'T' || stat.state == 't'))
		return true;
	CLEANUP(closep) int fd = open_cgroup(process, "freezer");
	return fd >= 0 && (read_number(fd, "cgroup.events", "\nfrozen ") > 0 ||
			   read_number(fd, "freezer.self_freezing", "\n") > 0 ||
			   read_number(fd, "freezer.parent_freezing", "\n") > 0);
}
