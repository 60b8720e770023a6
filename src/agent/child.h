// The command after "--".
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "base/error.h"

/** All zeros: there is none. */
struct child {
	pid_t pid;
	bool running;
	int exit_status; // as a shell gives it: 128 + N for signal N
};

/** Start it with the given signal mask, and adopt its orphans so that they stay descendants. */
int child_start(struct child *child, char *const argv[], const sigset_t *mask, struct error *err)
	MUST_CHECK;

/** Reap it and adopted orphans, if they have ended. Call on the thread that started it. */
void child_reap(struct child *child);
