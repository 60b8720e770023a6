// file and output.
#include "unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/output.h"

static int read_back(int fd, struct buf *buf)
{
	buf_clear(buf);
	assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
	return fd_read_all(fd, buf);
}

static void reading_stops_at_the_limit(void **state)
{
	CLEANUP(closep) int fd = memfd_create("test", 0);
	CLEANUP(buf_deinit) struct buf buf = BUF_INIT(5);
	assert_ok(fd_write_all(fd, "12345", 5));
	assert_ok(read_back(fd, &buf));
	assert_ok(fd_write_all(fd, "6", 1));
	assert_int_equal(read_back(fd, &buf), -EFBIG);
	assert_string_equal(buf_str(&buf), "12345");
}

static void reading_reports_the_errno(void **state)
{
	CLEANUP(buf_deinit) struct buf buf = BUF_INIT(KIB);
	assert_int_equal(file_read_all(AT_FDCWD, SOURCE_ROOT "/absent", &buf), -ENOENT);
	assert_int_equal(file_read_all(AT_FDCWD, SOURCE_ROOT, &buf), -EISDIR);
}

static void make_dirs_creates_parents(void **state)
{
	char top[] = "/tmp/stoker-test-XXXXXX";
	assert_non_null(mkdtemp(top));
	assert_ok(chdir(top));
	struct error err;
	assert_ok(make_dirs("a//b/", 0700, &err));
	assert_ok(make_dirs("a/b", 0700, &err));
	assert_ok(close(creat("a/b/file", 0600)));
	assert_int_equal(make_dirs("a/b/file", 0700, &err), -ENOTDIR);
	assert_int_equal(make_dirs("a/b/file/c", 0700, &err), -ENOTDIR);
	assert_contains(err.message, "a/b/file/c");

	const char *made[] = { "a/b/file", "a/b", "a", top };
	for (size_t i = 0; i < ARRAY_SIZE(made); i++)
		assert_ok(remove(made[i]));
	assert_ok(chdir("/"));
}

static void output_keeps_small_and_large_writes_in_order(void **state)
{
	CLEANUP(closep) int fd = memfd_create("test", 0);
	CLEANUP(output_deinit) struct output out = output_to_fd(fd);
	CLEANUP(buf_deinit) struct buf expected = BUF_INIT(MIB), actual = BUF_INIT(MIB);
	static char piece[300 * KIB];
	const size_t sizes[] = { 1, 100 * KIB, 100 * KIB, 0, sizeof(piece), 128 * KIB, 7 };
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		memset(piece, 'a' + (int)i, sizes[i]);
		output_write(&out, piece, sizes[i]);
		assert_ok(buf_append(&expected, piece, sizes[i]));
	}
	struct error err;
	assert_ok(output_finish(&out, &err));
	assert_ok(read_back(fd, &actual));
	assert_int_equal(actual.len, expected.len);
	assert_memory_equal(actual.data, expected.data, expected.len);
}

static void output_reports_a_full_disk(void **state)
{
	CLEANUP(closep) int fd = open("/dev/full", O_WRONLY);
	CLEANUP(output_deinit) struct output out = output_to_fd(fd);
	output_write(&out, "x", 1);
	struct error err;
	assert_int_equal(output_finish(&out, &err), -ENOSPC);
}

static void output_to_memory_names_its_limit(void **state)
{
	CLEANUP(output_deinit) struct output out = output_to_memory(3);
	output_write(&out, "four", 4);
	output_write(&out, "x", 1);
	struct error err;
	assert_int_equal(output_finish(&out, &err), -EFBIG);
	assert_contains(err.message, "3 bytes");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reading_stops_at_the_limit),
		cmocka_unit_test(reading_reports_the_errno),
		cmocka_unit_test(make_dirs_creates_parents),
		cmocka_unit_test(output_keeps_small_and_large_writes_in_order),
		cmocka_unit_test(output_reports_a_full_disk),
		cmocka_unit_test(output_to_memory_names_its_limit),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
