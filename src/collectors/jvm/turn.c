#include "collectors/jvm/turn.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/drops.h"
#include "base/text.h"
#include "collectors/jvm/async_profiler.h"
#include "collectors/jvm/library.h"
#include "discovery/as_user.h"
#include "discovery/in_root.h"
#include "jfr/jfr.h"

#define ATTACH_TIMEOUT (10 * NS_PER_SEC)
#define CHILD_TIMEOUT (ATTACH_TIMEOUT + 2 * NS_PER_SEC)
#define MAX_RECORDING_SIZE (1024 * MIB)

/** What the child reports. Its descriptors are the workspace, then the finished recordings. */
struct report {
	char library[SETTINGS_PATH_SIZE];
	bool recording;
	bool expired;	     // the recording had ended by itself
	unsigned n_orphans;  // recordings of a killed agent
	unsigned n_vanished; // recordings of ours that were not there
};

struct visit {
	struct as_user_call call;
	const struct jvm_link *link;
	const struct jvm_turn *turn;
	bool probed; // just now, so the JVM may be signalled
	bool ended;
	struct buf library; // empty if the JVM has it already
	struct report report;
};

void jvm_link_init(struct jvm_link *link, const struct process *process)
{
	*link = (struct jvm_link){
		.process = process,
		.known_since = clock_monotonic(),
		.tmp_fd = -1,
		.workspace_fd = -1,
	};
}

void jvm_link_deinit(struct jvm_link *link)
{
	closep(&link->tmp_fd);
	closep(&link->workspace_fd);
}

static void child_hand_over(struct visit *visit, const struct workspace *workspace,
			    const struct recording_list *finished)
{
	struct as_user_call *call = &visit->call;
	for (size_t i = 0; i < finished->count; i++) {
		// An earlier agent's recording belongs to no window of ours.
		int fd = visit->link->recording ? open_regular_at(workspace->fd, finished->names[i])
						: -1;
		if (fd >= 0)
			call->reply_fds[call->n_reply_fds++] = fd;
		else
			visit->report.n_orphans++;
		unlinkat(workspace->fd, finished->names[i], 0);
	}
	visit->report.n_vanished = visit->link->recording && !finished->count;
}

static int child_rotate(struct visit *visit, const struct attach *attach,
			const struct workspace *workspace, struct error *err)
{
	struct report *report = &visit->report;
	struct async_profiler profiler = { attach, workspace, report->library };
	bool starts = !visit->ended && !visit->turn->last, was_running = true;
	int r = 0;
	if (*report->library && !visit->ended)
		r = async_profiler_stop(&profiler, &was_running, err);
	else if (starts)
		r = workspace_install_library(workspace, &visit->library, report->library, err);
	if (r < 0)
		return r;
	report->expired = report->recording && !was_running;

	// Only list them now, and open them afterwards: the JVM is not being profiled meanwhile.
	struct recording_list finished;
	workspace_list_recordings(workspace, &finished);
	report->recording = false;
	if (starts) {
		r = async_profiler_start(&profiler, &visit->turn->settings,
					 visit->turn->interval_ns, err);
		// A JVM that did not answer in time will still run the command.
		report->recording = r == 0 || r == -ETIMEDOUT;
	}
	child_hand_over(visit, workspace, &finished);
	return r;
}

static int child_visit(struct as_user_call *call, struct error *err)
{
	struct visit *visit = CONTAINER_OF(call, struct visit, call);
	const struct jvm_link *link = visit->link;
	struct attach attach = {
		.process = link->process,
		.ns_pid = link->facts.ns_pid,
		.tmp_fd = link->tmp_fd,
		.deadline = clock_monotonic() + ATTACH_TIMEOUT,
		.may_wake = visit->probed && !link->ignored_wake,
	};
	struct workspace workspace;
	int r = workspace_open(link->tmp_fd, attach.ns_pid, link->process, link->workspace_fd,
			       &workspace, err);
	if (r < 0)
		return r;
	call->reply_fds[call->n_reply_fds++] = workspace.fd;
	if (link->workspace_fd < 0)
		workspace_sweep(&workspace);

	r = child_rotate(visit, &attach, &workspace, err);
	if (visit->ended)
		attach_clean_up(&attach);
	// A JVM that has yet to run a command would complain, in its own output, of a missing log.
	if (visit->turn->last && r != -ETIMEDOUT && !(r == -ENOTCONN && !visit->probed))
		workspace_remove(&workspace);
	return r;
}

static int read_recording(struct jvm_turn *turn, int fd, struct error *err)
{
	struct stat st;
	if (fstat(fd, &st) == 0 && (size_t)st.st_size > MAX_RECORDING_SIZE)
		return error_say(err, EFBIG, "it is larger than %zu MiB", MAX_RECORDING_SIZE / MIB);

	struct jfr_options options = {
		.types = turn->recorded_events,
		.thread_names = turn->settings.thread_names,
		.line_numbers = true,
		.alloc_interval = ASYNC_PROFILER_ALLOC_INTERVAL,
	};
	CLEANUP(input_destroyp) struct input *input = NULL;
	CLEANUP(profile_unrefp) struct profile *profile = NULL;
	struct jfr_summary summary;
	int r = input_from_fd(fd, &input, err)
			?: jfr_read(input, &options, &profile, &summary, err);
	if (r != 0)
		return r;

	if (!turn->profile)
		turn->profile = TAKE_PTR(profile);
	else if ((r = profile_merge(turn->profile, profile)) < 0)
		return profile_error(err, r);
	return *summary.warning.message ? error_say(err, EIO, "%s", summary.warning.message) : 0;
}

static void take_report(struct jvm_link *link, struct jvm_turn *turn, struct visit *visit)
{
	const struct report *report = &visit->report;
	link->recording = report->recording;
	drops_add(DROP_RECORDING_LOST, report->n_orphans + report->n_vanished);
	if (report->n_vanished)
		error_format(&turn->loss, 0, "the recording was removed from the JVM's /tmp");
	else if (report->expired)
		error_format(&turn->loss, 0, "the recording had ended before it was collected");

	for (size_t i = 0; i < visit->call.n_reply_fds; i++) {
		CLEANUP(closep) int fd = visit->call.reply_fds[i];
		if (i == 0) {
			closep(&link->workspace_fd);
			link->workspace_fd = TAKE_FD(fd);
		} else if (read_recording(turn, fd, &turn->loss) < 0) {
			error_prepend(&turn->loss, "cannot read all of the recording%s",
				      visit->ended ? " (was the JVM killed?)" : "");
			drops_add(DROP_RECORDING_UNREADABLE, 1);
		}
	}
}

static int prepare(struct jvm_link *link, struct visit *visit, struct error *err)
{
	int r = jvm_probe(link->process, clock_monotonic() - link->known_since, &link->facts, err);
	if (r < 0)
		return r;
	if (link->tmp_fd < 0 && (link->tmp_fd = process_resolve(link->process, "/tmp")) < 0)
		return error_set(err, -link->tmp_fd, "cannot open the JVM's /tmp");
	if (*link->facts.library || visit->turn->last)
		return 0;
	return library_read(&visit->turn->settings.jvm, &visit->library, err);
}

static int visit_jvm(struct jvm_link *link, struct jvm_turn *turn, bool probe)
{
	struct visit visit = {
		.link = link,
		.turn = turn,
		.ended = process_has_ended(link->process),
		.library = BUF_INIT(LIBRARY_MAX_SIZE),
	};
	visit.probed = probe && !visit.ended;
	int r = visit.probed ? prepare(link, &visit, &turn->err) : 0;

	if (r == 0 && link->tmp_fd >= 0) {
		visit.report.recording = link->recording;
		str_copy(visit.report.library, sizeof(visit.report.library), link->facts.library);
		visit.call = (struct as_user_call){
			.credentials = link->facts.credentials,
			.timeout_ns = CHILD_TIMEOUT,
			.run = child_visit,
			.lent_fds = { link->process->proc_fd, link->tmp_fd, link->workspace_fd },
			.n_lent_fds = 3,
			.reply = &visit.report,
			.reply_size = sizeof(visit.report),
		};
		r = as_user(&visit.call, &turn->err);
		link->ignored_wake |= r == -ENOMSG;
		if (visit.report.recording)
			str_copy(link->facts.library, sizeof(link->facts.library),
				 visit.report.library);
		take_report(link, turn, &visit);
	}
	buf_deinit(&visit.library);
	return r;
}

/** Wait a little for a JVM that has closed its socket to finish exiting. */
static bool is_ending(const struct process *process)
{
	for (int i = 0; i < 50 && !process_has_ended(process); i++)
		clock_sleep(10 * NS_PER_MS);
	return process_has_ended(process);
}

static int take_turn(struct jvm_link *link, struct jvm_turn *turn)
{
	if (turn->last && link->workspace_fd < 0)
		return 0;
	// Commands and signals would only pile up for it.
	struct proc_stat stat;
	if (!link->process->ended && proc_read_stat(link->process->proc_fd, &stat) == 0 &&
	    (stat.state == 'T' || stat.state == 't'))
		return error_say(&turn->err, ETIMEDOUT, "the JVM is stopped");

	// While all goes well the JVM's maps, which can be long, are not read again.
	bool probe = !link->recording && !turn->last;
	int r = visit_jvm(link, turn, probe);
	bool cut_off = r == -ENOTCONN || r == -ECONNRESET || r == -EPIPE;
	if (cut_off && !probe)
		r = visit_jvm(link, turn, !is_ending(link->process));
	return r;
}

/** An event that the JVM cannot record must not cost the others. */
static int take_turn_with_possible_events(struct jvm_link *link, struct jvm_turn *turn)
{
	unsigned *events = &turn->settings.events;
	for (;;) {
		*events = (*events & ~link->refused_events) ?: *events;
		int r = take_turn(link, turn);
		unsigned refused = r == -EIO ? async_profiler_refused_events(&turn->err) : 0;
		if (!(*events & refused) || !(*events & ~refused & ~link->refused_events))
			return r;
		link->refused_events |= refused;
		link->refusal = turn->err;
		error_prepend(&link->refusal, "%s cannot be recorded",
			      refused & PROFILE_TYPE_BIT(PROFILE_ALLOC) ? "allocations"
									: "live objects");
	}
}

void jvm_take_turn(struct jvm_link *link, struct jvm_turn *turn)
{
	turn->result = take_turn_with_possible_events(link, turn);
	if (!turn->last) {
		if (process_has_ended(link->process))
			turn->result = -ESRCH;
		return;
	}
	if (link->recording) {
		drops_add(DROP_RECORDING_LOST, 1);
		error_format(&turn->loss, 0, "the last recording is lost: %s", turn->err.message);
	}
	link->recording = false;
	jvm_link_deinit(link);
}
