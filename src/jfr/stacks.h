// From a chunk's stack traces, methods and threads to a profile's stacks and frames. Only what an
// event uses is looked at, and only once in a chunk.
#pragma once

#include "jfr/values.h"
#include "profile/profile.h"

#define NO_THREAD_FRAME UINT32_MAX

/** Ids in the tables are stored plus one. */
struct stacks {
	struct chunk *chunk;
	struct profile *profile;
	bool line_numbers;

	struct buf prefixes; // of this chunk's classes: a length, then such as "java/lang/Thread."
	struct keymap lines; // frames, by method's frame and line
	uint32_t *java_frames; // by name
	size_t n_java_frames, java_frames_capacity;

	uint32_t *frames;
	size_t frames_capacity;
	struct buf name, scratch;
};

struct stacks stacks_init(struct chunk *chunk, struct profile *profile, bool line_numbers);
void stacks_deinit(struct stacks *stacks);
/** Forget what holds for the last chunk alone. */
void stacks_next_chunk(struct stacks *stacks);

// After a failure these return nothing of use: check the chunk's status.

/** The frame that names a thread's pool. */
uint32_t stacks_thread_frame(struct stacks *stacks, struct value thread);
/** The profile's stack for a trace, which may be null, under a thread's frame or none. */
uint32_t stacks_resolve(struct stacks *stacks, struct value trace, uint32_t thread_frame);
