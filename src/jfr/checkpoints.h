// Checkpoints hold the constant pools: the stacks, methods, names and threads that events refer to
// by key.
#pragma once

#include "jfr/metadata.h"

/** Note where each constant is, in its type's pool. Returns the chunk's status. */
int checkpoints_read(struct metadata *metadata, struct chunk *chunk, size_t *ret_n_checkpoints)
	MUST_CHECK;
