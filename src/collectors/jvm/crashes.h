// Services whose JVMs keep dying soon after stoker has started recording in them. Each has a small
// file under "crashes" in the state folder, so the memory outlasts the agent. These block.
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "discovery/process.h"

#define CRASH_WINDOW (60 * NS_PER_SEC)
#define CRASH_LIMIT 3

/** Tells a crash from an exit. A JVM that exits as its recording starts does not finish it either.
 */
struct crash_signs {
	int cwd_fd;	       // held so that it can be read after the JVM has ended
	int64_t since;	       // realtime
	bool report_elsewhere; // its options move or suppress the crash report
};

/** Call before attach. cwd_fd is -1 at first, and the caller closes it. */
void crash_signs_prepare(struct crash_signs *signs, const struct process *process);
/** Whether a JVM that has ended left its attach socket, as when killed, or a crash report. */
bool crash_signs_found(const struct crash_signs *signs, int tmp_fd, pid_t ns_pid);

// With no state folder (state_fd < 0) nothing is remembered.

/** -ENOTSUP, with the remedy, if the service is not to be injected. */
int crashes_check(int state_fd, const char *service, struct error *err) MUST_CHECK;
void crashes_add(int state_fd, const char *service);
/** One of its JVMs has outlived CRASH_WINDOW. A service that is at the limit stays there. */
void crashes_forgive(int state_fd, const char *service);
