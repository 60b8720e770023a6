// How one target is profiled. The configuration fills this in; it holds no pointers, so a
// collector can keep a copy across a reload.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SETTINGS_PATH_SIZE 512

enum jvm_engine {
	JVM_ENGINE_AUTO,
	JVM_ENGINE_ASYNC_PROFILER,
	JVM_ENGINE_NONE,
};

struct jvm_settings {
	int engine;			  // enum jvm_engine
	char library[SETTINGS_PATH_SIZE]; // async-profiler; "" for the bundled copy
};

enum sampler_choice {
	SAMPLER_AUTO,
	SAMPLER_BPF,
	SAMPLER_PERF,
};

/** For the whole agent, since all targets share one sampler. */
struct sampling_settings {
	int sampler; // enum sampler_choice
	int64_t symbol_bytes;
};

struct collector_settings {
	unsigned events;   // PROFILE_TYPE_BIT()s
	int64_t rate;	   // cpu samples a second
	bool thread_names; // add the thread pool's name as root frame
	struct jvm_settings jvm;
};
