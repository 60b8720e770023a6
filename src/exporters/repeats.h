// Keeps a failure that happens again and again from flooding the log.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/clock.h"

#define REPEATS_QUIET_NS (300 * NS_PER_SEC)
#define REPEATS_MAX_CAUSES 16

/** All zeros has seen nothing. */
struct repeats {
	struct repeat {
		uint64_t key;
		int64_t quiet_until;
		uint64_t n_hidden;
	} causes[REPEATS_MAX_CAUSES];
};

/**
 * Whether to show this cause now, and if so, how often it was hidden since it was last shown.
 * Causes that differ only in numbers, or between braces, where servers list labels, are the same.
 */
bool repeats_admit(struct repeats *repeats, const char *cause, int64_t now, uint64_t *ret_hidden);

/** Log "<subject>: <cause>": as a warning, returning true, if admitted, else for debugging. */
bool repeats_warn(struct repeats *repeats, const char *subject, const char *cause);
