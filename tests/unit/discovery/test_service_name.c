#include "unit.h"

#include "discovery/service_name.h"

struct example {
	const char *expected;
	enum runtime runtime;
	const char *arguments; // split at spaces; the first is the executable too
	const char *environment, *cgroup, *own_cgroup;
};

static void split(const char *text, struct buf *words)
{
	for (; text && *text; text++)
		buf_putc(words, *text == ' ' ? '\0' : *text);
}

static void check(const struct example *examples, size_t n)
{
	for (const struct example *example = examples; example < examples + n; example++) {
		CLEANUP(buf_deinit) struct buf arguments = BUF_INIT(KIB);
		CLEANUP(buf_deinit) struct buf environment = BUF_INIT(KIB);
		split(example->arguments, &arguments);
		split(example->environment, &environment);
		struct service_clues clues = {
			.runtime = example->runtime,
			.arguments = &arguments,
			.environment = &environment,
			.cgroup = example->cgroup ?: "",
			.own_cgroup = example->own_cgroup ?: "",
			.executable = buf_str(&arguments),
		};
		char name[SERVICE_NAME_SIZE];
		service_name_derive(&clues, name);
		assert_string_equal(name, example->expected);
	}
}

static void from_the_command_line(void **state)
{
	static const struct example examples[] = {
		{ "shop-1.2", RUNTIME_JVM, "/bin/java -Xmx1g -jar -ea /srv/shop-1.2.jar x" },
		{ "org.shop.Main", RUNTIME_JVM,
		  "java -cp a.jar --add-opens a/b=c @more org.shop.Main x" },
		{ "shop.Main", RUNTIME_JVM, "java -p mods -m shop/shop.Main" },
		{ "shop.Main", RUNTIME_JVM, "java --module=shop/shop.Main other" },
		{ "Hello", RUNTIME_JVM, "java --source 17 src/Hello.java" },
		{ "java", RUNTIME_JVM, "java -cp" },
		{ "javac", RUNTIME_JVM, "/jdk/bin/javac Hello.java" },
		{ "manage", RUNTIME_PYTHON, "python3 -u -X dev ./manage.py runserver" },
		{ "http.server", RUNTIME_PYTHON, "python3 -m http.server 80" },
		{ "python3", RUNTIME_PYTHON, "python3 -c print(1) x" },
		{ "puma", RUNTIME_RUBY, "ruby -I lib bin/puma" },
		{ "worker", RUNTIME_PHP, "php -d a=b -f worker.php" },
		{ "server", RUNTIME_NODE, "node -r dotenv dist/server.mjs" },
		{ "clang++", RUNTIME_NATIVE, "/usr/bin/clang++ main.cc" },
	};
	check(examples, ARRAY_SIZE(examples));
}

static void environment_then_unit_then_program(void **state)
{
	static const char unit[] = "0::/system.slice/web@2.service\n";
	static const struct example examples[] = {
		{ "a", 0, "cat", "OTEL_SERVICE_NAME=b PYROSCOPE_APPLICATION_NAME=a", unit },
		{ "b", 0, "cat", "PYROSCOPE_APPLICATION_NAME= OTEL_SERVICE_NAME=b", unit },
		{ "web@2", 0, "cat", "OTEL_SERVICE_NAMES=b", unit },
		{ "web", 0, "cat", NULL, "3:cpu:/x.service\n1:name=systemd:/web.service\n0::/\n" },
		{ "cat", 0, "cat", NULL, unit, unit },
		{ "cat", 0, "cat", NULL, "0::/user.slice/user@1000.service\n" },
		{ "cat", 0, "cat", NULL, "0::/system.slice/containerd.service/pod1/abc\n" },
	};
	check(examples, ARRAY_SIZE(examples));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(from_the_command_line),
		cmocka_unit_test(environment_then_unit_then_program),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
