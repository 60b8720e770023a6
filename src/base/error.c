#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append_cause(struct error *err, const char *cause)
{
	size_t len = strlen(err->message);
	// The cause matters more than the end of an overlong context.
	size_t cause_len = strlen(cause), kept = MIN(cause_len, sizeof(err->message) * 3 / 4);
	len = MIN(len, sizeof(err->message) - kept - 3);
	// An overlong cause loses its middle, since its own cause stands at its end.
	size_t tail_len = kept < cause_len ? kept / 4 : 0;
	const char *gap = tail_len ? "..." : "";
	snprintf(err->message + len, sizeof(err->message) - len, ": %.*s%s%s",
		 (int)(kept - tail_len - strlen(gap)), cause, gap, cause + cause_len - tail_len);
}

void error_format(struct error *err, int errnum, const char *fmt, ...)
{
	va_list args;
	va_start(args, fmt);
	vsnprintf(err->message, sizeof(err->message), fmt, args);
	va_end(args);
	if (errnum) {
		char scratch[128];
		append_cause(err, strerror_r(errnum, scratch, sizeof(scratch)));
	}
}

void error_prepend(struct error *err, const char *fmt, ...)
{
	struct error cause = *err;
	va_list args;
	va_start(args, fmt);
	vsnprintf(err->message, sizeof(err->message), fmt, args);
	va_end(args);
	append_cause(err, cause.message);
}
