// What exporters take: one profile type, one label set, one window.
#pragma once

#include "profile/labels.h"
#include "profile/profile.h"

struct snapshot {
	struct profile *profile; // shared with the window's other types, and only read
	enum profile_type type;
	struct labels labels; // LABEL_SERVICE is always among them
	int64_t start_ns, end_ns;
};

/** Make a copy that outlives the original. Returns 0 or -ENOMEM; release with _deinit(). */
int snapshot_copy(const struct snapshot *snapshot, struct snapshot *ret) MUST_CHECK;
void snapshot_deinit(struct snapshot *snapshot);
