// What all targets gave for one window. Processes with equal labels are summed, since a server
// would keep only one of two profiles that share type, labels and time.
#pragma once

#include "agent/schedule.h"
#include "profile/snapshot.h"

struct window_group;

/** All zeros is an empty window. */
struct window {
	struct window_group *groups;
};

/** Takes over the reference. A failure is logged and counted. */
void window_add(struct window *window, const struct labels *labels, struct profile *profile);

/** Call emit() for each type of each label set that has data, and empty the window. */
void window_drain(struct window *window, struct span span,
		  void (*emit)(const struct snapshot *snapshot, void *context), void *context);

void window_deinit(struct window *window);
