// A JVM ends itself when Flight Recorder finds the disk full. So recordings are kept in memory and
// written only when they stop, into room that a ballast file has held for them.
#include "collectors/jvm/flight_recorder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "profile/profile.h"

#define SETTINGS_FILE "stoker.jfc"
#define BALLAST_FILE "ballast"
#define BALLAST_SIZE (12 * MIB) // Flight Recorder's 10 MB of memory, and its constants
#define NAME_PREFIX "stoker-"
#define MAX_STACK_DEPTH 2048
// Before this, a thread's first jdk.ObjectAllocationSample weighs all that it ever allocated.
#define FIRST_JDK_WITH_TRUE_SAMPLES 21

static void add_event(struct buf *jfc, const char *event, const char *setting, int64_t number,
		      const char *unit)
{
	buf_printf(jfc,
		   "<event name=\"jdk.%s\"><setting name=\"enabled\">true</setting>"
		   "<setting name=\"stackTrace\">true</setting>",
		   event);
	if (setting)
		buf_printf(jfc, "<setting name=\"%s\">%" PRId64 "%s</setting>", setting, number,
			   unit);
	buf_puts(jfc, "</event>\n");
}

int flight_recorder_settings(const struct collector_settings *settings, int jdk_version,
			     struct buf *jfc)
{
	buf_puts(jfc,
		 "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<configuration version=\"2.0\">\n");
	if (settings->events & PROFILE_TYPE_BIT(PROFILE_CPU)) {
		// Its sampler counts in whole milliseconds, and someone else may have asked for
		// less.
		add_event(jfc, "ExecutionSample", "period", MAX(1000 / settings->rate, 1), " ms");
		add_event(jfc, "ActiveSetting", NULL, 0, NULL);
	}
	bool alloc = settings->events & PROFILE_TYPE_BIT(PROFILE_ALLOC);
	if (alloc && jdk_version >= FIRST_JDK_WITH_TRUE_SAMPLES) {
		add_event(jfc, "ObjectAllocationSample", "throttle", 300, "/s");
	} else if (alloc) {
		add_event(jfc, "ObjectAllocationInNewTLAB", NULL, 0, NULL);
		add_event(jfc, "ObjectAllocationOutsideTLAB", NULL, 0, NULL);
	}
	if (settings->events & PROFILE_TYPE_BIT(PROFILE_LOCK)) {
		add_event(jfc, "JavaMonitorEnter", "threshold", settings->jvm.lock_threshold_ns,
			  " ns");
		add_event(jfc, "ThreadPark", "threshold", settings->jvm.lock_threshold_ns, " ns");
	}
	return buf_puts(jfc, "</configuration>\n");
}

int flight_recorder_parse_version(const char *text)
{
	const char *line = strstr(text, "\nJDK ");
	long version = line ? strtol(line + strlen("\nJDK "), NULL, 10) : 0;
	return version > 0 && version < 1000 ? (int)version : 0;
}

bool flight_recorder_has_other_users(const char *text)
{
	for (const char *name = text; (name = strstr(name, "name="));) {
		name += strlen("name=");
		name += *name == '"';
		if (!str_after(name, NAME_PREFIX) &&
		    memmem(name, strcspn(name, "\n"), "(running)", 9))
			return true;
	}
	return false;
}

static int PRINTF(4, 5) jcmd(const struct jvm_access *access, struct attach_reply *reply,
			     struct error *err, const char *fmt, ...)
{
	char command[ATTACH_MAX_ARGUMENT];
	va_list args;
	va_start(args, fmt);
	vsnprintf(command, sizeof(command), fmt, args);
	va_end(args);
	return attach_request(access->attach, "jcmd", (const char *[]){ command, "", "" }, reply,
			      err);
}

/** Failures come with status 0 as often as not, so only the words tell. */
static int expect(const struct attach_reply *reply, const char *words, struct error *err)
{
	if (strstr(reply->text, words))
		return 0;
	return error_say(err, ENOEXEC, "Flight Recorder: %.400s",
			 *reply->text ? reply->text : "no answer");
}

/** The depth can be raised only before the JVM's first recording. Later this does nothing. */
static int set_up(const struct jvm_access *access, const struct jvm_settings *settings,
		  struct error *err)
{
	struct attach_reply reply;
	int r = jcmd(access, &reply, err, "VM.version");
	if (r < 0)
		return r;
	int version = flight_recorder_parse_version(reply.text);
	r = jcmd(access, &reply, err, "JFR.configure stackdepth=%" PRId64,
		 MIN(settings->stack_depth, MAX_STACK_DEPTH));
	if (r == 0)
		access->memory->jdk_version = version ?: 8;
	return r;
}

static int hold_ballast(const struct workspace *workspace, struct error *err)
{
	// Room for the file that is written now, twice over since it is copied, and for the next.
	int r = workspace_need_room(workspace, 2 * BALLAST_SIZE, err);
	return r < 0 ? r : workspace_write(workspace, BALLAST_FILE, NULL, BALLAST_SIZE, err);
}

static int start(const struct jvm_access *access, const struct recording_plan *plan,
		 struct error *err)
{
	const struct workspace *workspace = access->workspace;
	int r = hold_ballast(workspace, err);
	if (r == 0 && !access->memory->jdk_version)
		r = set_up(access, &plan->settings->jvm, err);
	struct attach_reply reply;
	if (r != 0 || (r = jcmd(access, &reply, err, "JFR.check")) != 0)
		return r;
	// Another user's recording on disk would take our events out of memory.
	bool to_disk = flight_recorder_has_other_users(reply.text);

	CLEANUP(buf_deinit) struct buf jfc = BUF_INIT(16 * KIB);
	if (flight_recorder_settings(plan->settings, access->memory->jdk_version, &jfc) < 0)
		return error_set(err, -jfc.status, "cannot build Flight Recorder's settings");
	r = workspace_write(workspace, SETTINGS_FILE, jfc.data, jfc.len, err);
	if (r == 0)
		r = jcmd(access, &reply, err,
			 "JFR.start name=" NAME_PREFIX "%s settings=%s/" SETTINGS_FILE
			 " filename=%s/%s duration=%" PRId64 "s dumponexit=true %s",
			 plan->name, workspace->path, workspace->path, plan->name, plan->timeout_s,
			 to_disk ? "disk=true maxsize=67108864" : "disk=false");
	if (r != -ETIMEDOUT)
		unlinkat(workspace->fd, SETTINGS_FILE, 0);
	return r < 0 ? r : expect(&reply, "Started recording", err);
}

static int stop(const struct jvm_access *access, const char *name, bool *ret_was_running,
		struct error *err)
{
	bool had_ballast = unlinkat(access->workspace->fd, BALLAST_FILE, 0) == 0;
	struct attach_reply reply;
	int r = jcmd(access, &reply, err, "JFR.stop name=" NAME_PREFIX "%s", name);
	if (r < 0)
		return r;
	*ret_was_running = strstr(reply.text, "Stopped recording");
	struct error ignored;
	if (had_ballast && hold_ballast(access->workspace, &ignored) < 0)
		unlinkat(access->workspace->fd, BALLAST_FILE, 0);
	return 0;
}

const struct jvm_engine_ops flight_recorder_engine = {
	.name = "jfr",
	.events = PROFILE_TYPE_BIT(PROFILE_CPU) | PROFILE_TYPE_BIT(PROFILE_ALLOC) |
		  PROFILE_TYPE_BIT(PROFILE_LOCK),
	.overlaps = true,
	.start = start,
	.stop = stop,
};
