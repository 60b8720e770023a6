// Services whose JVMs keep dying soon after stoker has started recording in them. Each has a small
// file under "crashes" in the state folder, so the memory outlasts the agent. These block.
#pragma once

#include "base/clock.h"
#include "base/error.h"

#define CRASH_WINDOW (60 * NS_PER_SEC)
#define CRASH_LIMIT 3

// With no state folder (state_fd < 0) nothing is remembered.

/** -ENOTSUP, with the remedy, if the service is not to be injected. */
int crashes_check(int state_fd, const char *service, struct error *err) MUST_CHECK;
void crashes_add(int state_fd, const char *service);
/** One of its JVMs has outlived CRASH_WINDOW. A service that is at the limit stays there. */
void crashes_forgive(int state_fd, const char *service);
