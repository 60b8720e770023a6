#include "collectors/jvm/workspace.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "discovery/in_root.h"

#define USER_FOLDER ".stoker-%u"
#define LIBRARY_PREFIX "libasyncProfiler-"
#define MAX_FOLDER_ENTRIES 4096
#define ABANDONED_AFTER_SECONDS 3600

static int open_folder(int dir_fd, const char *name)
{
	return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/** The JVM will run code from here, so nobody else may be able to write to it. */
static int make_private_folder(int dir_fd, const char *name, const char *path, struct error *err)
{
	if (mkdirat(dir_fd, name, 0700) < 0 && errno != EEXIST)
		return error_set(err, errno, "cannot create the JVM's %s", path);
	CLEANUP(closep) int fd = open_folder(dir_fd, name);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return error_set(err, errno, "cannot open the JVM's %s", path);
	if (st.st_uid != geteuid() || (st.st_mode & (S_IWGRP | S_IWOTH)))
		return error_say(err, EPERM, "other users can write to the JVM's %s: remove it",
				 path);
	return TAKE_FD(fd);
}

static bool is_same_file(int a, int b)
{
	struct stat first, second;
	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

int workspace_open(int tmp_fd, pid_t ns_pid, const struct process *process, int held_fd,
		   struct workspace *ret, struct error *err)
{
	int len = snprintf(ret->path, sizeof(ret->path), "/tmp/" USER_FOLDER, geteuid());
	CLEANUP(closep)
	int user_fd = make_private_folder(tmp_fd, path_base(ret->path), ret->path, err);
	if (user_fd < 0)
		return user_fd;

	snprintf(ret->name, sizeof(ret->name), "%d-%" PRIu64, ns_pid, process->start_ticks);
	snprintf(ret->path + len, sizeof(ret->path) - len, "/%s", ret->name);
	CLEANUP(closep) int fd = make_private_folder(user_fd, ret->name, ret->path, err);
	if (fd < 0)
		return fd;

	if (held_fd >= 0 && is_same_file(held_fd, fd))
		ret->fd = held_fd;
	else if (flock(fd, LOCK_EX | LOCK_NB) == 0)
		ret->fd = TAKE_FD(fd);
	else if (errno == EWOULDBLOCK)
		return error_say(err, EBUSY, "another stoker is profiling this JVM");
	else
		return error_set(err, errno, "cannot lock the JVM's %s", ret->path);
	ret->user_fd = TAKE_FD(user_fd);
	return 0;
}

static bool has_contents(int dir_fd, const char *name, const struct buf *expected)
{
	CLEANUP(closep) int fd = open_regular_at(dir_fd, name);
	CLEANUP(buf_deinit) struct buf found = BUF_INIT(expected->len);
	return fd >= 0 && fd_read_all(fd, &found) == 0 && found.len == expected->len &&
	       memcmp(buf_str(&found), expected->data, found.len) == 0;
}

static int write_library(const struct workspace *workspace, const char *name,
			 const struct buf *library)
{
	static const char part[] = "library.part";
	unlinkat(workspace->fd, part, 0);
	CLEANUP(closep)
	int fd = openat(workspace->fd, part, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0500);
	int r = fd < 0 ? error_code(errno) : fd_write_all(fd, library->data, library->len);
	if (r == 0 && renameat(workspace->fd, part, workspace->user_fd, name) < 0)
		r = error_code(errno);
	if (r < 0)
		unlinkat(workspace->fd, part, 0);
	return r;
}

int workspace_install_library(const struct workspace *workspace, const struct buf *library,
			      char path[static SETTINGS_PATH_SIZE], struct error *err)
{
	struct statvfs fs;
	if (fstatvfs(workspace->user_fd, &fs) == 0 && (fs.f_flag & ST_NOEXEC))
		return error_say(
			err, ENOEXEC,
			"the JVM's /tmp is mounted noexec, so it cannot load async-profiler");

	snprintf(path, SETTINGS_PATH_SIZE,
		 "/tmp/" USER_FOLDER "/" LIBRARY_PREFIX "%016" PRIx64 ".so", geteuid(),
		 hash_stable(library->data, library->len));
	// One writer at a time: a JVM may already have loaded the file that a rename would replace.
	flock(workspace->user_fd, LOCK_EX);
	int r = has_contents(workspace->user_fd, path_base(path), library)
			? 0
			: write_library(workspace, path_base(path), library);
	flock(workspace->user_fd, LOCK_UN);
	return r < 0 ? error_set(err, -r, "cannot write the JVM's %s", path) : 0;
}

bool workspace_owns_library(uid_t uid, const char *path)
{
	char middle[WORKSPACE_NAME_SIZE];
	snprintf(middle, sizeof(middle), "/" USER_FOLDER "/" LIBRARY_PREFIX, uid);
	return strstr(path, middle);
}

static void for_each_entry(int dir_fd, void (*visit)(int dir_fd, const char *name, void *context),
			   void *context)
{
	CLEANUP(closep) int fd = open_folder(dir_fd, ".");
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);
	if (!dir)
		return;
	TAKE_FD(fd);
	const struct dirent *entry;
	for (int n = 0; n < MAX_FOLDER_ENTRIES && (entry = readdir(dir)); n++) {
		if (entry->d_name[0] != '.')
			visit(dir_fd, entry->d_name, context);
	}
	closedir(dir);
}

static void note_recording(int dir_fd, const char *name, void *context)
{
	struct recording_list *list = context;
	if (str_ends_with(name, ".jfr") && list->count < ARRAY_SIZE(list->names))
		str_copy(list->names[list->count++], WORKSPACE_NAME_SIZE, name);
}

void workspace_list_recordings(const struct workspace *workspace, struct recording_list *ret)
{
	ret->count = 0;
	for_each_entry(workspace->fd, note_recording, ret);
}

static void remove_file(int dir_fd, const char *name, void *context)
{
	unlinkat(dir_fd, name, 0);
}

static void remove_folder(int parent_fd, const char *name, int fd)
{
	for_each_entry(fd, remove_file, NULL);
	unlinkat(parent_fd, name, AT_REMOVEDIR);
}

void workspace_remove(const struct workspace *workspace)
{
	remove_folder(workspace->user_fd, workspace->name, workspace->fd);
}

static void remove_if_abandoned(int dir_fd, const char *name, void *context)
{
	CLEANUP(closep) int fd = open_folder(dir_fd, name);
	struct stat st;
	if (fd >= 0 && fstat(fd, &st) == 0 && time(NULL) - st.st_mtime > ABANDONED_AFTER_SECONDS &&
	    flock(fd, LOCK_EX | LOCK_NB) == 0)
		remove_folder(dir_fd, name, fd);
}

void workspace_sweep(const struct workspace *workspace)
{
	for_each_entry(workspace->user_fd, remove_if_abandoned, NULL);
}
