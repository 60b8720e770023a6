#include "collectors/jvm/probe.h"

#include <fnmatch.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "collectors/jvm/perfdata.h"
#include "collectors/jvm/workspace.h"
#include "discovery/maps.h"

// How long a JVM that publishes no counters is given to boot.
#define BOOT_TIME NS_PER_SEC

struct mapped {
	uid_t uid;
	bool jvm, openj9;
	char perfdata[SETTINGS_PATH_SIZE];
	char our_library[SETTINGS_PATH_SIZE];
	char other_library[SETTINGS_PATH_SIZE];
};

static bool is_async_profiler(const char *file)
{
	// The last is Datadog's fork.
	return strcasestr(file, "asyncProfiler") || strcasestr(file, "async-profiler") ||
	       str_after(file, "libjavaProfiler");
}

static int note_mapping(const struct mapping *mapping, void *context)
{
	struct mapped *mapped = context;
	const char *file = path_base(mapping->path);
	char *path = NULL;
	if (mapping->executable) {
		mapped->jvm |= runtime_of_file(file) == RUNTIME_JVM;
		mapped->openj9 |= str_after(file, "libj9vm") != NULL;
		if (is_async_profiler(file))
			path = workspace_owns_library(mapped->uid, mapping->path)
				       ? mapped->our_library
				       : mapped->other_library;
	} else if (!mapping->deleted && fnmatch("*/hsperfdata_*/[0-9]*", mapping->path, 0) == 0) {
		path = mapped->perfdata;
	}
	if (path)
		str_copy(path, SETTINGS_PATH_SIZE, mapping->path);
	return 0;
}

static bool read_perfdata(const struct process *process, const char *mapped_path, pid_t ns_pid,
			  struct perfdata *ret)
{
	// A monitoring tool maps the files of other JVMs too.
	if (strtol(path_base(mapped_path), NULL, 10) != ns_pid)
		return false;
	CLEANUP(closep) int fd = process_open_file(process, mapped_path);
	CLEANUP(buf_deinit) struct buf bytes = BUF_INIT(PERFDATA_MAX_SIZE);
	return fd >= 0 && fd_read_all(fd, &bytes) == 0 &&
	       perfdata_parse(bytes.data, bytes.len, ret);
}

static bool mentions_disabled_attach(const struct process *process, const char *file)
{
	static const char flag[] = "+DisableAttachMechanism";
	CLEANUP(buf_deinit) struct buf words = BUF_INIT(PROC_MAX_ARGUMENTS);
	return proc_read_words(process->proc_fd, file, &words) == 0 &&
	       memmem(buf_str(&words), words.len, flag, strlen(flag));
}

static int check_attachable(const struct process *process, const struct mapped *mapped,
			    pid_t ns_pid, int64_t known_for_ns, struct error *err)
{
	struct perfdata counters;
	if (!read_perfdata(process, mapped->perfdata, ns_pid, &counters)) {
		counters.booted = known_for_ns >= BOOT_TIME;
		counters.attach_disabled = mentions_disabled_attach(process, "cmdline") ||
					   mentions_disabled_attach(process, "environ");
	}
	if (!counters.booted)
		return error_say(err, EAGAIN, "the JVM is starting");
	if (counters.attach_disabled)
		return error_say(err, ENOTSUP, "the JVM runs with -XX:+DisableAttachMechanism");
	return 0;
}

int jvm_probe(const struct process *process, int64_t known_for_ns, struct jvm_facts *ret,
	      struct error *err)
{
	struct proc_stat stat;
	struct proc_status status;
	int r = proc_read_stat(process->proc_fd, &stat)
			?: proc_read_status(process->proc_fd, &status);
	if (r != 0)
		return error_set(err, -r, "cannot read /proc/%d", process->pid);
	struct mapped mapped = { .uid = status.effective.uid };
	r = maps_for_each(process->proc_fd, note_mapping, &mapped);
	if (r < 0)
		return error_set(err, -r, "cannot read /proc/%d/maps", process->pid);

	// A JVM's child has its maps and handlers until it execs, but only one thread.
	if (!mapped.jvm || stat.n_threads < 2)
		return error_say(err, EAGAIN, "the JVM is starting");
	if (mapped.openj9)
		return error_say(err, ENOTSUP,
				 "the JVM is OpenJ9; stoker attaches only to HotSpot");
	if (*mapped.other_library)
		return error_say(
			err, ENOTSUP,
			"the JVM has another async-profiler loaded (%s), and a second could "
			"crash it",
			mapped.other_library);

	*ret = (struct jvm_facts){ .ns_pid = status.ns_pid, .credentials = status.effective };
	str_copy(ret->library, sizeof(ret->library), mapped.our_library);
	return check_attachable(process, &mapped, status.ns_pid, known_for_ns, err);
}
