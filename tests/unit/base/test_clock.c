#include "unit.h"

#include <limits.h>

#include "base/clock.h"

static void timers_never_fire_early(void **state)
{
	assert_int_equal(clock_timeval(1).tv_usec, 1);
	assert_int_equal(clock_timeval(1000).tv_usec, 1);
	struct timeval carried = clock_timeval(2 * NS_PER_SEC - 1);
	assert_int_equal(carried.tv_sec, 2);
	assert_int_equal(carried.tv_usec, 0);
	struct timeval past = clock_timeval(-NS_PER_SEC);
	assert_true(past.tv_sec == 0 && past.tv_usec == 0);
}

static void poll_timeout_is_clamped(void **state)
{
	assert_int_equal(clock_poll_timeout(clock_monotonic() - NS_PER_SEC), 0);
	assert_int_equal(clock_poll_timeout(INT64_MAX), INT_MAX);
	assert_in_range(clock_poll_timeout(clock_monotonic() + 1000 * NS_PER_SEC), 500000, 1000000);
}

static void sleep_lasts_at_least_as_long_as_asked(void **state)
{
	int64_t start = clock_monotonic();
	clock_sleep(5 * NS_PER_MS);
	assert_true(clock_monotonic() - start >= 5 * NS_PER_MS);
}

static void times_are_utc_with_milliseconds(void **state)
{
	char text[CLOCK_TEXT_SIZE];
	assert_string_equal(clock_format(1709251199 * NS_PER_SEC + 7999999, text),
			    "2024-02-29T23:59:59.007Z");
	assert_string_equal(clock_format(-1, text), "1970-01-01T00:00:00.000Z");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(timers_never_fire_early),
		cmocka_unit_test(poll_timeout_is_clamped),
		cmocka_unit_test(sleep_lasts_at_least_as_long_as_asked),
		cmocka_unit_test(times_are_utc_with_milliseconds),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
