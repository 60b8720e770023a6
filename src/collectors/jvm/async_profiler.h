// Commands to async-profiler 4.x inside a JVM.
#pragma once

#include "collectors/jvm/engine.h"

/** Append the options that choose and tune the events. Returns buf->status. */
int async_profiler_options(const struct collector_settings *settings, struct buf *options);

/** The events that a failed start blames, as PROFILE_TYPE_BIT()s. The others may work. */
unsigned async_profiler_refused_events(const struct error *err);
