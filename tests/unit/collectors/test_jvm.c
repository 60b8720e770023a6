#include "unit.h"

#include "base/clock.h"
#include "collectors/jvm/async_profiler.h"
#include "collectors/jvm/perfdata.h"
#include "profile/profile.h"

static int parse_load(const char *raw, int *code, struct error *err)
{
	struct attach_reply reply;
	return attach_parse_reply(raw, &reply, err) ?: attach_parse_load(&reply, code, err);
}

static void load_replies_of_each_jdk(void **state)
{
	struct error err;
	int code = -1;
	assert_ok(parse_load("0\n0", &code, &err));
	assert_int_equal(code, 0);
	assert_ok(parse_load("0\nreturn code: 200", &code, &err));
	assert_int_equal(code, 200);

	const char *too_early = "0\nDynamic agent loading is only permitted in the live phase";
	assert_int_equal(parse_load(too_early, &code, &err), -EAGAIN);
	assert_int_equal(parse_load("-1", &code, &err), -ENOEXEC);
	assert_contains(err.message, "status -1");
	assert_int_equal(parse_load("-1\nx.so was not loaded.", &code, &err), -ENOEXEC);
	assert_contains(err.message, "x.so was not loaded.");
	assert_int_equal(parse_load("0\nDynamic agent loading is not enabled.", &code, &err),
			 -ENOEXEC);
	assert_contains(err.message, "not enabled");
	assert_int_equal(parse_load("0", &code, &err), -ENOEXEC);
	assert_int_equal(parse_load("0\n12 monkeys", &code, &err), -ENOEXEC);
	assert_int_equal(parse_load("", &code, &err), -ECONNRESET);
	assert_int_equal(parse_load("hello", &code, &err), -EPROTO);
}

static void assert_options(unsigned events, int64_t rate, int64_t interval_ns, const char *expected)
{
	CLEANUP(buf_deinit) struct buf options = BUF_INIT(ATTACH_MAX_ARGUMENT);
	struct collector_settings settings = { .events = events, .rate = rate };
	assert_ok(async_profiler_options(&settings, interval_ns, &options));
	assert_string_equal(strstr(options.data, "timeout="), expected);
}

static void options_follow_the_settings(void **state)
{
	assert_options(PROFILE_TYPE_BIT(PROFILE_CPU), 100, 10 * NS_PER_SEC,
		       "timeout=25,event=ctimer,interval=10000000");
	assert_options(PROFILE_TYPE_BIT(PROFILE_CPU), 1000, NS_PER_MS,
		       "timeout=2,event=cpu,interval=1000000");
	assert_options(PROFILE_TYPE_BIT(PROFILE_WALL) | PROFILE_TYPE_BIT(PROFILE_LOCK), 99,
		       NS_PER_SEC, "timeout=2,wall=50ms,lock=1ms");
	assert_options(PROFILE_TYPE_BIT(PROFILE_LIVE), 99, NS_PER_SEC,
		       "timeout=2,alloc=524288,live");
}

static void add_counter(struct buf *file, const char *name, const char value[static 8])
{
	uint32_t header[] = { 20 + 32 + 8, 20, 0, 0, 20 + 32 };
	char padded[32] = "";
	memcpy(padded, name, strlen(name) + 1);
	buf_append(file, header, sizeof(header));
	buf_append(file, padded, sizeof(padded));
	buf_append(file, value, 8);
}

static void write_perfdata(struct buf *file, const char *capabilities, const char *end_time)
{
	uint32_t rest[] = { 0, 0, 0, 0, 32, 2 };
	buf_append(file, "\xca\xfe\xc0\xc0\x01\x02\x00\x01", 8);
	buf_append(file, rest, sizeof(rest));
	add_counter(file, "sun.rt.jvmCapabilities", capabilities);
	add_counter(file, "sun.rt.createVmEndTime", end_time);
}

static void perfdata_tells_booting_and_disabled_attach(void **state)
{
	CLEANUP(buf_deinit) struct buf file = BUF_INIT(KIB);
	struct perfdata counters;
	write_perfdata(&file, "1100000", (char[8]){ 0 });
	assert_true(perfdata_parse(file.data, file.len, &counters));
	assert_false(counters.booted || counters.attach_disabled);

	buf_clear(&file);
	write_perfdata(&file, "0100000", (char[8]){ 0, 9 });
	assert_true(perfdata_parse(file.data, file.len, &counters));
	assert_true(counters.booted && counters.attach_disabled);
}

static void damaged_perfdata_is_read_within_its_bounds(void **state)
{
	CLEANUP(buf_deinit) struct buf file = BUF_INIT(KIB);
	write_perfdata(&file, "1100000", (char[8]){ 9 });
	struct perfdata counters;
	for (size_t len = 1; len < file.len; len++) {
		CLEANUP(freep) char *copy = malloc(len);
		memcpy(copy, file.data, len);
		for (size_t at = 0; at < len; at++) {
			copy[at] = (char)~copy[at];
			perfdata_parse(copy, len, &counters);
			copy[at] = (char)~copy[at];
		}
		assert_int_equal(perfdata_parse(copy, len, &counters), len >= 32);
		assert_false(counters.booted);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(load_replies_of_each_jdk),
		cmocka_unit_test(options_follow_the_settings),
		cmocka_unit_test(perfdata_tells_booting_and_disabled_attach),
		cmocka_unit_test(damaged_perfdata_is_read_within_its_bounds),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
