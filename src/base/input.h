// Where a reader's bytes come from: a file, a pipe or memory, with gzip undone on the way.
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct input;

/** The descriptor is borrowed. gzip is recognised by the first bytes. */
int input_from_fd(int fd, struct input **ret, struct error *err) MUST_CHECK;
/** The bytes are borrowed. */
int input_from_memory(const void *data, size_t len, struct input **ret, struct error *err)
	MUST_CHECK;
void input_destroy(struct input *input);
DEFINE_CLEANUP(struct input *, input_destroy)

/** Read len bytes, or fewer only at the end. Returns the count or a negative errno. */
ssize_t input_read(struct input *input, void *data, size_t len, struct error *err) MUST_CHECK;

#define INPUT_MAX_PEEK 4096
/** Like input_read(), but the next read returns the same bytes again. */
ssize_t input_peek(struct input *input, void *data, size_t len, struct error *err) MUST_CHECK;
