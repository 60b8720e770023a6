#include "agent/window.h"

#include <uthash.h>

#include "base/drops.h"
#include "base/log.h"

struct window_group {
	struct buf key;
	struct labels labels;
	struct profile *profile;
	UT_hash_handle hh;
};

static void group_destroy(struct window_group *group)
{
	buf_deinit(&group->key);
	labels_deinit(&group->labels);
	profile_unref(group->profile);
	free(group);
}
DEFINE_CLEANUP(struct window_group *, group_destroy)

static int add(struct window *window, const struct labels *labels, struct profile *profile)
{
	CLEANUP(group_destroyp) struct window_group *group = calloc(1, sizeof(*group));
	if (!group)
		return -ENOMEM;
	group->key = BUF_INIT(MIB);
	if (labels_format(labels, &group->key) < 0)
		return -ENOMEM;

	struct window_group *same;
	HASH_FIND(hh, window->groups, group->key.data, group->key.len, same);
	if (same)
		return profile_merge(same->profile, profile);

	if (labels_set_all(&group->labels, labels) < 0)
		return -ENOMEM;
	group->profile = profile_ref(profile);
	HASH_ADD_KEYPTR(hh, window->groups, group->key.data, group->key.len, group);
	if (!group->hh.tbl)
		return -ENOMEM;
	group = NULL;
	return 0;
}

void window_add(struct window *window, const struct labels *labels, struct profile *profile)
{
	int r = add(window, labels, profile);
	profile_unref(profile);
	if (r < 0) {
		struct error err;
		profile_error(&err, r);
		log_warn("%s: a profile was dropped: %s", labels_get(labels, LABEL_SERVICE),
			 err.message);
		drops_add(r == -ENOMEM ? DROP_OUT_OF_MEMORY : DROP_PROFILE_TOO_LARGE, 1);
	}
}

void window_drain(struct window *window, struct span span,
		  void (*emit)(const struct snapshot *snapshot, void *context), void *context)
{
	for (const struct window_group *group = window->groups; group; group = group->hh.next) {
		struct snapshot snapshot = {
			.profile = group->profile,
			.labels = group->labels,
			.start_ns = span.start_ns,
			.end_ns = span.end_ns,
		};
		for (snapshot.type = 0; snapshot.type < N_PROFILE_TYPES; snapshot.type++) {
			if (profile_has_type(group->profile, snapshot.type))
				emit(&snapshot, context);
		}
	}
	window_deinit(window);
}

void window_deinit(struct window *window)
{
	struct window_group *group = window->groups;
	HASH_CLEAR(hh, window->groups);
	for (struct window_group *next; group; group = next) {
		next = group->hh.next;
		group_destroy(group);
	}
}
