// One pass over a chunk's events, which sums them by kind, stack trace and thread. What a sample
// means is left for afterwards, when the chunk's settings have all been seen.
#pragma once

#include "jfr/jfr.h"
#include "jfr/sampling.h"
#include "jfr/stacks.h"

enum tally_kind {
	// jdk.ExecutionSample, by thread state.
	TALLY_SAMPLE_DEFAULT,
	TALLY_SAMPLE_RUNNABLE,
	TALLY_SAMPLE_SLEEPING,
	TALLY_SAMPLE_OTHER,
	// profiler.WallClockSample.
	TALLY_WALL_RUNNABLE,
	TALLY_WALL_OTHER,
	// jdk.CPUTimeSample, with its period as the value or without one.
	TALLY_CPU_TIME,
	TALLY_CPU_TIME_BARE,

	TALLY_IN_TLAB,
	TALLY_OUTSIDE_TLAB,
	TALLY_ALLOC_SAMPLE,
	TALLY_MONITOR,
	TALLY_PARK,
	TALLY_LIVE,
	TALLY_MALLOC,
	N_TALLY_KINDS
};

struct tally {
	enum tally_kind kind;
	uint32_t thread_frame;
	struct value trace;
	struct measure measure;
};

struct tallies {
	struct tally *items;
	size_t count, capacity;
	bool written_by_jdk;
	size_t n_checkpoints;
	size_t n_undeclared; // events left out because the metadata lacks their type
	size_t n_negative;   // or because their size or duration is below zero
};

/** Fill zeroed tallies, and bring the settings up to date. Returns the chunk's status. */
int events_read(const struct metadata *metadata, const struct jfr_options *options,
		struct stacks *stacks, struct sampling *sampling, struct tallies *tallies)
	MUST_CHECK;
void tallies_deinit(struct tallies *tallies);

/** False on overflow. */
static inline bool measure_add_checked(struct measure *sum, struct measure measure)
{
	return !__builtin_add_overflow(sum->count, measure.count, &sum->count) &&
	       !__builtin_add_overflow(sum->value, measure.value, &sum->value);
}
