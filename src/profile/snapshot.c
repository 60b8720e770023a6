#include "profile/snapshot.h"

int snapshot_copy(const struct snapshot *snapshot, struct snapshot *ret)
{
	struct labels labels = { 0 };
	if (labels_set_all(&labels, &snapshot->labels) < 0) {
		labels_deinit(&labels);
		return -ENOMEM;
	}
	*ret = *snapshot;
	ret->labels = labels;
	profile_ref(ret->profile);
	return 0;
}

void snapshot_deinit(struct snapshot *snapshot)
{
	profile_unref(TAKE_PTR(snapshot->profile));
	labels_deinit(&snapshot->labels);
}
