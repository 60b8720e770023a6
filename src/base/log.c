#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

static atomic_int max_level = LOG_LEVEL_INFO;
static atomic_bool timestamps;

void log_set_level(enum log_level level)
{
	max_level = (int)level;
}

void log_set_timestamps(bool on)
{
	timestamps = on;
}

void log_message(enum log_level level, const char *fmt, ...)
{
	static const char *const prefixes[] = {
		[LOG_LEVEL_ERROR] = "error: ",
		[LOG_LEVEL_WARN] = "warning: ",
		[LOG_LEVEL_INFO] = "",
		[LOG_LEVEL_DEBUG] = "debug: ",
	};
	if ((int)level > max_level)
		return;
	int saved_errno = errno;

	char message[2048];
	va_list args;
	va_start(args, fmt);
	vsnprintf(message, sizeof(message), fmt, args);
	va_end(args);

	// One write of at most PIPE_BUF bytes, so that lines from two threads never mix.
	char line[4096], now[CLOCK_TEXT_SIZE];
	size_t len = snprintf(
		line, sizeof(line), "%s %s",
		timestamps ? clock_format(clock_realtime(), now) : "stoker:", prefixes[level]);
	len += text_escape(line + len, sizeof(line) - len - 1, message);
	line[len++] = '\n';
	fd_write_all(STDERR_FILENO, line, len);
	errno = saved_errno;
}
