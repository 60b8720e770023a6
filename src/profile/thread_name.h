// The root frame that stands for a thread.
#pragma once

#include "base/buf.h"

#define THREAD_NAME_UNKNOWN "[unnamed]"

/** Rewrite a thread's name to its pool's, such as pool-1-thread-3 to pool-thread. */
void thread_name_to_pool(struct buf *name);
