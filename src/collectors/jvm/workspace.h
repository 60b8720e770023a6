// stoker's files in a JVM's /tmp. Everything here runs with the JVM's own user and group.
//
//   /tmp/.stoker-UID/libasyncProfiler-HASH.so   shared by that user's JVMs, and kept while one may
//                                               have it loaded
//   /tmp/.stoker-UID/PID-START/                 one JVM's recordings and log; the agent that
//                                               profiles the JVM holds a lock on this folder
#pragma once

#include "base/buf.h"
#include "collectors/settings.h"
#include "discovery/process.h"

#define WORKSPACE_NAME_SIZE 64

struct workspace {
	int user_fd;
	int fd; // locked
	char name[WORKSPACE_NAME_SIZE];
	char path[2 * WORKSPACE_NAME_SIZE]; // as the JVM sees it
};

/**
 * Create or open the JVM's folder, and lock it. held_fd is workspace.fd of an earlier call, or -1;
 * it is used if the folder is still in place. -EBUSY if another agent has the lock.
 */
int workspace_open(int tmp_fd, pid_t ns_pid, const struct process *process, int held_fd,
		   struct workspace *ret, struct error *err) MUST_CHECK;

/** Put the library where the JVM can load it, unless it is there, and give that path. */
int workspace_install_library(const struct workspace *workspace, const struct buf *library,
			      char path[static SETTINGS_PATH_SIZE], struct error *err) MUST_CHECK;
/** Whether a path in the maps of a JVM of this user is a library that stoker installed. */
bool workspace_owns_library(uid_t uid, const char *path);

struct recording_list {
	char names[6][WORKSPACE_NAME_SIZE]; // one as a rule, more after a JVM did not answer
	size_t count;
};

void workspace_list_recordings(const struct workspace *workspace, struct recording_list *ret);

/** Remove the JVM's folder and all in it. */
void workspace_remove(const struct workspace *workspace);
/** Remove the folders that killed agents left, of other JVMs of this user. */
void workspace_sweep(const struct workspace *workspace);
