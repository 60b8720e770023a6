// When to try a failing server again: after a random part of a ceiling that doubles, so that a
// fleet does not return all at once. The caller brings the time and the random numbers.
#pragma once

#include "base/clock.h"

#define BACKOFF_FIRST_NS NS_PER_SEC
#define BACKOFF_MAX_NS (30 * NS_PER_SEC)

/** All zeros is a server that has not failed. Times are monotonic. */
struct backoff {
	int64_t ceiling_ns; // of the latest wait; 0 since a success
	int64_t retry_at;
	int64_t failing_since;
};

/** Requests that were under way together fail together, and count as one failure. */
void backoff_fail(struct backoff *backoff, int64_t sent_at, int64_t now, uint64_t random);
/** Start from the first ceiling next time. A wait that is running is still served. */
void backoff_succeed(struct backoff *backoff);
/** End the wait now, and keep the next ones short. */
void backoff_hurry(struct backoff *backoff, int64_t now);
