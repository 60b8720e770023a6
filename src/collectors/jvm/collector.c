// Decides, on the event loop, when each JVM gets its next turn and what its state is.
#include "collectors/jvm/collector.h"

#include "base/clock.h"
#include "collectors/jvm/library.h"
#include "collectors/jvm/turn.h"

#define FIRST_BOOT_WAIT (20 * NS_PER_MS)
#define MAX_BOOT_WAIT (5 * NS_PER_SEC)
// After failures in a row, the windows between tries double up to this many.
#define MAX_WINDOWS_BETWEEN_TRIES 32

struct session {
	struct target *target;
	struct work_pool *workers;
	struct event *boot_timer;
	int64_t boot_wait;
	unsigned retry_windows, windows_to_skip;

	bool rotate_wanted, stop_wanted;
	bool busy;	    // a worker has the next three
	bool turn_rotates;  // the turn began after rotate() was called
	bool turn_collects; // a recording was running when it began
	struct work work;
	struct jvm_link link;
	struct jvm_turn turn;
};

static void session_destroy(struct session *session)
{
	if (session->boot_timer)
		event_free(session->boot_timer);
	jvm_link_deinit(&session->link);
	free(session);
}
DEFINE_CLEANUP(struct session *, session_destroy)

static bool is_switched_off(const struct session *session)
{
	return session->target->settings.jvm.engine == JVM_ENGINE_NONE;
}

static void begin_turn(struct session *session)
{
	if (session->busy)
		return;
	event_del(session->boot_timer);
	session->busy = true;
	session->turn_rotates = session->rotate_wanted;
	session->turn_collects = session->link.recording;
	session->rotate_wanted = false;

	// The recording that ends was started with the settings of the turn before.
	unsigned recorded_events = session->turn.settings.events;
	session->turn = (struct jvm_turn){
		.settings = session->target->settings,
		.recorded_events = recorded_events,
		.interval_ns = session->target->interval_ns,
		.last = session->stop_wanted || is_switched_off(session),
	};
	work_submit(session->workers, &session->work);
}

static void run_turn(struct work *work)
{
	struct session *session = CONTAINER_OF(work, struct session, work);
	jvm_take_turn(&session->link, &session->turn);
}

static void note_success(struct session *session)
{
	const struct jvm_turn *turn = &session->turn;
	session->retry_windows = 0;
	session->target->engine = "async-profiler";
	if (*turn->loss.message)
		target_set_state(session->target, TARGET_DEGRADED, turn->loss.message);
	else if (session->target->settings.events & session->link.refused_events)
		target_set_state(session->target, TARGET_DEGRADED, session->link.refusal.message);
	else if (session->turn_collects && (!turn->profile || profile_is_empty(turn->profile)))
		target_set_state(session->target, TARGET_IDLE, "no events in the last window");
	else
		target_set_state(session->target, TARGET_PROFILING, "");
}

static void note_failure(struct session *session)
{
	int errnum = -session->turn.result;
	enum target_state state = TARGET_FAILED;
	if (errnum == EAGAIN) {
		state = TARGET_STARTING;
		struct timeval wait = clock_timeval(session->boot_wait);
		event_add(session->boot_timer, &wait);
		session->boot_wait = MIN(session->boot_wait * 3 / 2, MAX_BOOT_WAIT);
	} else if (errnum == EBUSY) {
		state = TARGET_SKIPPED;
	} else if (errnum == ETIMEDOUT || session->link.recording) {
		state = TARGET_DEGRADED;
	} else {
		state = errnum == ENOTSUP ? TARGET_SKIPPED : TARGET_FAILED;
		session->windows_to_skip = session->retry_windows;
		session->retry_windows =
			MIN(session->retry_windows * 2 + 1, MAX_WINDOWS_BETWEEN_TRIES);
	}
	target_set_state(session->target, state, session->turn.err.message);
}

static void note_outcome(struct session *session)
{
	const struct jvm_turn *turn = &session->turn;
	if (!turn->last && turn->result == 0)
		note_success(session);
	else if (!turn->last && turn->result != -ESRCH)
		note_failure(session);
	else if (*turn->loss.message)
		target_set_state(session->target, TARGET_DEGRADED, turn->loss.message);
	else if (is_switched_off(session))
		target_set_state(session->target, TARGET_SKIPPED, "the JVM engine is set to none");
}

static void end_turn(struct work *work)
{
	struct session *session = CONTAINER_OF(work, struct session, work);
	struct target *target = session->target;
	note_outcome(session);
	if (session->turn.profile)
		target->events->collected(target, NULL, TAKE_PTR(session->turn.profile));

	if (session->turn.last && session->stop_wanted) {
		session_destroy(session);
		target->events->stopped(target);
		return;
	}
	// A recording that began just now holds nothing of the window that closed meanwhile.
	bool rotated = session->turn_rotates || (session->rotate_wanted && !session->turn_collects);
	session->rotate_wanted &= session->turn_collects;
	session->busy = false;
	if (session->rotate_wanted || session->stop_wanted)
		begin_turn(session);
	else if (rotated)
		target->events->rotated(target);
}

static void on_boot_timer(evutil_socket_t fd, short what, void *arg)
{
	begin_turn(arg);
}

static int jvm_check(const struct collector_settings *settings, struct error *err)
{
	bool asked_for = settings->jvm.engine == JVM_ENGINE_ASYNC_PROFILER ||
			 (settings->jvm.engine == JVM_ENGINE_AUTO && *settings->jvm.library);
	CLEANUP(buf_deinit) struct buf bytes = BUF_INIT(LIBRARY_MAX_SIZE);
	return asked_for ? library_read(&settings->jvm, &bytes, err) : 0;
}

static int jvm_start(const struct collector_host *host, struct target *target, struct error *err)
{
	CLEANUP(session_destroyp) struct session *session = malloc(sizeof(*session));
	if (!session)
		return error_set(err, ENOMEM, "cannot profile the JVM");
	*session = (struct session){
		.target = target,
		.workers = host->workers,
		.boot_timer = evtimer_new(host->loop, on_boot_timer, session),
		.boot_wait = FIRST_BOOT_WAIT,
		.work = { .run = run_turn, .done = end_turn },
	};
	jvm_link_init(&session->link, target->process);
	if (!session->boot_timer)
		return error_set(err, ENOMEM, "cannot profile the JVM");
	target->session = session;
	begin_turn(TAKE_PTR(session));
	return 0;
}

static void jvm_rotate(struct target *target)
{
	struct session *session = target->session;
	if (!session->busy && session->windows_to_skip) {
		session->windows_to_skip--;
		target->events->rotated(target);
		return;
	}
	session->rotate_wanted = true;
	begin_turn(session);
}

static void jvm_stop(struct target *target)
{
	struct session *session = target->session;
	session->stop_wanted = true;
	begin_turn(session);
}

const struct collector_ops jvm_collector = {
	.runtimes = RUNTIME_BIT(RUNTIME_JVM),
	.check = jvm_check,
	.start = jvm_start,
	.rotate = jvm_rotate,
	.stop = jvm_stop,
};
