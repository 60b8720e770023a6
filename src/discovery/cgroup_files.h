// What a process's cgroups say of it, on v1 and v2. They are looked for in the agent's
// /sys/fs/cgroup, and then in the process's own, which is where a container has them.
#pragma once

#include "discovery/process.h"

/** Bytes left under the tightest memory limit, with file cache as free. INT64_MAX if none is seen.
 */
int64_t cgroup_memory_headroom(const struct process *process);

/** Stopped by a signal or a debugger, or in a frozen cgroup. */
bool process_is_frozen(const struct process *process);
