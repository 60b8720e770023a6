// buf, intern and string_list.
#include "unit.h"

#include <errno.h>
#include <stdio.h>

#include "base/buf.h"
#include "base/intern.h"
#include "base/list.h"

static void buf_grows_and_stays_terminated(void **state)
{
	CLEANUP(buf_deinit) struct buf buf = BUF_INIT(MIB);
	assert_string_equal(buf_str(&buf), "");
	for (int i = 0; i < 1000; i++) {
		assert_ok(buf_printf(&buf, "%03d", i));
		assert_int_equal(strlen(buf.data), buf.len);
	}
	assert_int_equal(buf.len, 3000);
	assert_memory_equal(buf.data, "000001", 6);
	assert_string_equal(buf.data + 2994, "998999");
}

static void buf_failure_sticks_until_cleared(void **state)
{
	CLEANUP(buf_deinit) struct buf buf = BUF_INIT(4);
	assert_ok(buf_puts(&buf, "abc"));
	assert_int_equal(buf_puts(&buf, "de"), -EFBIG);
	assert_int_equal(buf_putc(&buf, 'd'), -EFBIG);
	assert_string_equal(buf_str(&buf), "abc");

	buf_clear(&buf);
	assert_string_equal(buf_str(&buf), "");
	assert_ok(buf_puts(&buf, "full"));
	assert_null(buf_reserve(&buf, SIZE_MAX));
}

static void buf_commits_less_than_reserved(void **state)
{
	CLEANUP(buf_deinit) struct buf buf = BUF_INIT(100);
	memset(buf_reserve(&buf, 10), 'x', 10);
	buf_commit(&buf, 2);
	assert_string_equal(buf_str(&buf), "xx");
}

static void intern_numbers_keys_in_order_across_growth(void **state)
{
	CLEANUP(intern_deinit) struct intern set = INTERN_INIT(MIB);
	for (int pass = 0; pass < 2; pass++) {
		for (uint32_t i = 0, id; i < 5000; i++) {
			char key[32];
			size_t len = snprintf(key, sizeof(key), "key %u", i);
			assert_ok(intern_add(&set, key, len, &id));
			assert_int_equal(id, i);
			assert_string_equal(intern_key(&set, id), key);
			assert_int_equal((uintptr_t)intern_key(&set, id) % 8, 0);
		}
	}
	assert_int_equal(set.count, 5000);
}

static void intern_tells_zero_bytes_apart(void **state)
{
	CLEANUP(intern_deinit) struct intern set = INTERN_INIT(KIB);
	static const char zeros[16];
	for (uint32_t len = 0, id; len < sizeof(zeros); len++) {
		assert_ok(intern_add(&set, zeros, len, &id));
		assert_int_equal(id, len);
		assert_int_equal(intern_len(&set, id), len);
	}
}

static void full_intern_still_finds_its_keys(void **state)
{
	CLEANUP(intern_deinit) struct intern set = INTERN_INIT(16);
	uint32_t id;
	assert_ok(intern_add(&set, "one", 3, &id));
	assert_ok(intern_add(&set, "two", 3, &id));
	assert_int_equal(intern_add(&set, "six", 3, &id), -EFBIG);
	assert_ok(intern_add(&set, "one", 3, &id));
	assert_int_equal(id, 0);
}

static void string_list_ends_like_argv(void **state)
{
	CLEANUP(string_list_deinit) struct string_list list = { 0 };
	for (size_t i = 0; i < 20; i++) {
		assert_ok(string_list_add(&list, "word"));
		assert_string_equal(list.items[i], "word");
		assert_null(list.items[i + 1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(buf_grows_and_stays_terminated),
		cmocka_unit_test(buf_failure_sticks_until_cleared),
		cmocka_unit_test(buf_commits_less_than_reserved),
		cmocka_unit_test(intern_numbers_keys_in_order_across_growth),
		cmocka_unit_test(intern_tells_zero_bytes_apart),
		cmocka_unit_test(full_intern_still_finds_its_keys),
		cmocka_unit_test(string_list_ends_like_argv),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
