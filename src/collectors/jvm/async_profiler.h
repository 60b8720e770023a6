// Commands to async-profiler 4.x inside a JVM.
#pragma once

#include "collectors/jvm/attach.h"
#include "collectors/jvm/workspace.h"

#define ASYNC_PROFILER_ALLOC_INTERVAL (512 * KIB)

struct async_profiler {
	const struct attach *attach;
	const struct workspace *workspace;
	const char *library; // as the JVM sees it
};

/** Append the options that choose and tune the events. Returns buf->status. */
int async_profiler_options(const struct collector_settings *settings, int64_t interval_ns,
			   struct buf *options);

/** Start a recording in the workspace, which ends by itself if it is not stopped in time. */
int async_profiler_start(const struct async_profiler *profiler,
			 const struct collector_settings *settings, int64_t interval_ns,
			 struct error *err) MUST_CHECK;

/** The events that a failed start blames, as PROFILE_TYPE_BIT()s. The others may work. */
unsigned async_profiler_refused_events(const struct error *err);

/** Finish the recording. *ret_was_running is false if it had ended by itself. */
int async_profiler_stop(const struct async_profiler *profiler, bool *ret_was_running,
			struct error *err) MUST_CHECK;
