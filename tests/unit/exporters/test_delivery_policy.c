// What is sent when, and what is said about it: no sockets, and the test keeps the time.
#include "unit.h"

#include <stdio.h>

#include "exporters/pyroscope/backoff.h"
#include "exporters/pyroscope/queue.h"
#include "exporters/pyroscope/reply.h"
#include "exporters/repeats.h"

// One less than a multiple of every ceiling, so it gives the longest wait.
#define LONGEST ((uint64_t)(240 * NS_PER_SEC - 1))

/** Fail a request as soon as one may be sent, and return the wait that follows. */
static int64_t fail_next(struct backoff *backoff, uint64_t random)
{
	int64_t now = backoff->retry_at;
	backoff_fail(backoff, now, now, random);
	return backoff->retry_at - now;
}

static void backoff_doubles_to_its_cap_and_resets(void **state)
{
	struct backoff backoff = { 0 };
	const int seconds[] = { 1, 2, 4, 8, 16, 30, 30 };
	for (size_t i = 0; i < ARRAY_SIZE(seconds); i++)
		assert_int_equal(fail_next(&backoff, LONGEST), seconds[i] * NS_PER_SEC);
	assert_int_equal(fail_next(&backoff, 0), 1);
	assert_int_equal(fail_next(&backoff, 7 * NS_PER_SEC - 1), 7 * NS_PER_SEC);

	int64_t retry_at = backoff.retry_at;
	backoff_succeed(&backoff);
	assert_int_equal(backoff.retry_at, retry_at);
	assert_int_equal(fail_next(&backoff, LONGEST), NS_PER_SEC);
	assert_int_equal(backoff.failing_since, retry_at);
}

static void requests_that_fail_together_count_once(void **state)
{
	struct backoff backoff = { 0 };
	for (int i = 0; i < 8; i++)
		backoff_fail(&backoff, 100, 200 + i * NS_PER_SEC, LONGEST);
	assert_int_equal(backoff.retry_at, 200 + NS_PER_SEC);
}

static void hurry_ends_the_wait(void **state)
{
	struct backoff backoff = { 0 };
	for (int i = 0; i < 6; i++)
		fail_next(&backoff, LONGEST);
	int64_t now = backoff.retry_at - 20 * NS_PER_SEC;
	backoff_hurry(&backoff, now);
	assert_int_equal(backoff.retry_at, now);
	assert_int_equal(fail_next(&backoff, LONGEST), NS_PER_SEC);
}

static void add(struct queue *queue, int64_t start_ns, unsigned attempts)
{
	struct request *request = malloc(sizeof(*request));
	*request = (struct request){
		.start_ns = start_ns, .attempts = attempts, .query = strdup(""), .body_len = MIB
	};
	queue_add(queue, request);
}

/** The start of a request that was taken, or 0 for none. */
static int64_t start_of(struct request *request)
{
	int64_t start_ns = request ? request->start_ns : 0;
	request_destroy(request);
	return start_ns;
}

static void queue_sends_the_least_tried_first(void **state)
{
	struct queue queue = { .max_bytes = 10 * MIB };
	add(&queue, 4, 0);
	add(&queue, 1, 2);
	add(&queue, 3, 0);
	add(&queue, 2, 1);
	const int64_t order[] = { 3, 4, 2, 1, 0 };
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		assert_int_equal(start_of(queue_take_next(&queue)), order[i]);
	assert_int_equal(queue.bytes, 0);
}

static void queue_gives_up_its_oldest(void **state)
{
	CLEANUP(queue_deinit) struct queue queue = { .max_bytes = 3 * MIB };
	for (int64_t start_ns = 4; start_ns > 0; start_ns--)
		add(&queue, start_ns, 0);
	assert_int_equal(start_of(queue_take_excess(&queue)), 1);
	assert_int_equal(start_of(queue_take_excess(&queue)), 2);
	assert_null(queue_take_excess(&queue));
	assert_null(queue_take_older(&queue, 3));
	assert_int_equal(start_of(queue_take_older(&queue, 4)), 3);
	assert_int_equal(queue.count, 1);
}

static void replies_are_judged(void **state)
{
	static const struct {
		struct reply reply;
		enum verdict verdict;
		const char *message;
	} cases[] = {
		{ { 204, "" }, VERDICT_ACCEPTED, "" },
		{ { 0, "Connection refused" }, VERDICT_RETRY, "Connection refused" },
		{ { 408, "" }, VERDICT_RETRY, "HTTP 408" },
		{ { 429, "{\"message\":\"slow \\u0064own\"}" },
		  VERDICT_RETRY,
		  "HTTP 429: slow down" },
		{ { 502, "\n<p>Bad\r\n  gateway\n" }, VERDICT_RETRY, "HTTP 502: <p>Bad gateway" },
		{ { 422, "{\"message\":\"pushing IngestInput-pprof failed unavailable\"}" },
		  VERDICT_RETRY,
		  "unavailable" },
		{ { 422, "{\"message\":\"pushing IngestInput-pprof failed invalid_argument\"}" },
		  VERDICT_REFUSED,
		  "invalid_argument" },
		{ { 422, "{\"message\":\"parsing IngestInput-pprof failed\"}" },
		  VERDICT_REFUSED,
		  "parsing" },
		{ { 400, "[1]" }, VERDICT_REFUSED, "HTTP 400: [1]" },
		{ { 401, "" }, VERDICT_REFUSED, "check the user" },
		{ { 307, "" }, VERDICT_REFUSED, "redirects are not followed" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct error err = { "" };
		assert_int_equal(reply_judge(&cases[i].reply, &err), cases[i].verdict);
		assert_contains(err.message, cases[i].message);
	}
}

static void a_long_reply_keeps_both_ends(void **state)
{
	char text[5000];
	snprintf(text, sizeof(text), "first %04000d last", 0);
	struct error err;
	assert_int_equal(reply_judge(&(struct reply){ 400, text }, &err), VERDICT_REFUSED);
	assert_contains(err.message, "HTTP 400: first 000");
	assert_contains(err.message, "000 last");
}

static void repeats_are_hidden_and_counted(void **state)
{
	struct repeats repeats = { 0 };
	uint64_t hidden;
	assert_true(repeats_admit(&repeats, "HTTP 500: {a=x} took 1 ms", 1, &hidden));
	assert_false(repeats_admit(&repeats, "HTTP 500: {a=y} took 22 ms", 2, &hidden));
	assert_true(repeats_admit(&repeats, "HTTP 503: {a=x} took 1 ms", 3, &hidden));
	assert_true(repeats_admit(&repeats, "HTTP 500: {a=x} is full", 4, &hidden));
	assert_false(
		repeats_admit(&repeats, "HTTP 500: {a=x} took 3 ms", REPEATS_QUIET_NS, &hidden));
	assert_true(repeats_admit(&repeats, "HTTP 500: {a=x} took 4 ms", REPEATS_QUIET_NS + 1,
				  &hidden));
	assert_int_equal(hidden, 2);
}

static void ever_new_causes_cannot_flood_either(void **state)
{
	struct repeats repeats = { 0 };
	int n_shown = 0;
	for (char cause[] = "a"; *cause <= 'z'; ++*cause) {
		uint64_t hidden;
		n_shown += repeats_admit(&repeats, cause, 1, &hidden);
	}
	assert_int_equal(n_shown, REPEATS_MAX_CAUSES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(backoff_doubles_to_its_cap_and_resets),
		cmocka_unit_test(requests_that_fail_together_count_once),
		cmocka_unit_test(hurry_ends_the_wait),
		cmocka_unit_test(queue_sends_the_least_tried_first),
		cmocka_unit_test(queue_gives_up_its_oldest),
		cmocka_unit_test(replies_are_judged),
		cmocka_unit_test(a_long_reply_keeps_both_ends),
		cmocka_unit_test(repeats_are_hidden_and_counted),
		cmocka_unit_test(ever_new_causes_cannot_flood_either),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
