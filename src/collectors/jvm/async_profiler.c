#include "collectors/jvm/async_profiler.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "discovery/in_root.h"
#include "profile/profile.h"

#define LOG_FILE "profiler.log"
#define CODE_COMMAND_FAILED 200

// ctimer fires on the kernel's tick, and the slowest kernels tick this often.
#define MAX_CTIMER_RATE 100

int async_profiler_options(const struct collector_settings *settings, int64_t interval_ns,
			   struct buf *options)
{
	// jfropts leaves out the command line, system properties and other events that we never
	// read.
	int64_t timeout = MAX(interval_ns * 5 / 2 / NS_PER_SEC, 2);
	buf_printf(options, "jfr,jfropts=31,jstackdepth=2048,timeout=%" PRId64, timeout);

	unsigned events = settings->events;
	// ctimer needs no privilege and none of the JVM's descriptors. "cpu" tries perf events
	// first.
	if (events & PROFILE_TYPE_BIT(PROFILE_CPU))
		buf_printf(options, ",event=%s,interval=%" PRId64,
			   settings->rate > MAX_CTIMER_RATE ? "cpu" : "ctimer",
			   NS_PER_SEC / settings->rate);
	if (events & PROFILE_TYPE_BIT(PROFILE_WALL))
		buf_puts(options, ",wall=50ms");
	if (events & (PROFILE_TYPE_BIT(PROFILE_ALLOC) | PROFILE_TYPE_BIT(PROFILE_LIVE)))
		buf_printf(options, ",alloc=%zu", ASYNC_PROFILER_ALLOC_INTERVAL);
	if (events & PROFILE_TYPE_BIT(PROFILE_LIVE))
		buf_puts(options, ",live");
	if (events & PROFILE_TYPE_BIT(PROFILE_LOCK))
		buf_puts(options, ",lock=1ms");
	return options->status;
}

/** Its reply is only a code. The words are in the log, which each command starts afresh. */
static int explain(const struct async_profiler *profiler, int code, struct error *err)
{
	CLEANUP(closep) int fd = open_regular_at(profiler->workspace->fd, LOG_FILE);
	CLEANUP(buf_deinit) struct buf log = BUF_INIT(4 * KIB);
	const char *words = NULL;
	if (fd >= 0 && fd_read_all(fd, &log) == 0)
		words = strstr(buf_str(&log), "[ERROR] ");
	if (!words)
		return error_say(err, EIO, "async-profiler failed with code %d", code);
	words = strchr(words, ' ') + 1;
	return error_say(err, EIO, "async-profiler: %.*s", (int)strcspn(words, "\n"), words);
}

static int run_command(const struct async_profiler *profiler, struct buf *options, int *ret_code,
		       struct error *err)
{
	// Without these it writes to the application's own output.
	if (buf_printf(options, ",quiet,loglevel=error,log=%s/" LOG_FILE,
		       profiler->workspace->path) < 0)
		return error_set(err, -options->status, "cannot build async-profiler's options");
	return attach_load(profiler->attach, profiler->library, options->data, ret_code, err);
}

int async_profiler_start(const struct async_profiler *profiler,
			 const struct collector_settings *settings, int64_t interval_ns,
			 struct error *err)
{
	// A new name each time, so that no recording overwrites one that is still being read.
	char name[WORKSPACE_NAME_SIZE];
	snprintf(name, sizeof(name), "%016" PRIx64 ".jfr", random_u64());
	CLEANUP(buf_deinit) struct buf options = BUF_INIT(ATTACH_MAX_ARGUMENT);
	buf_printf(&options, "start,file=%s/%s,", profiler->workspace->path, name);
	async_profiler_options(settings, interval_ns, &options);
	int code;
	int r = run_command(profiler, &options, &code, err);
	if (r != 0 || code == 0)
		return r;
	// It leaves an empty recording, which would pass for a lost one.
	unlinkat(profiler->workspace->fd, name, 0);
	return explain(profiler, code, err);
}

unsigned async_profiler_refused_events(const struct error *err)
{
	// Both are from JDK 8, where allocations are traced through the JVM's own symbols.
	if (strstr(err->message, "No AllocTracer symbols"))
		return PROFILE_TYPE_BIT(PROFILE_ALLOC) | PROFILE_TYPE_BIT(PROFILE_LIVE);
	return strstr(err->message, "'live' option") ? PROFILE_TYPE_BIT(PROFILE_LIVE) : 0;
}

int async_profiler_stop(const struct async_profiler *profiler, bool *ret_was_running,
			struct error *err)
{
	CLEANUP(buf_deinit) struct buf options = BUF_INIT(ATTACH_MAX_ARGUMENT);
	buf_puts(&options, "stop");
	int code;
	int r = run_command(profiler, &options, &code, err);
	if (r != 0)
		return r;
	*ret_was_running = code == 0;
	return code == 0 || code == CODE_COMMAND_FAILED ? 0 : explain(profiler, code, err);
}
