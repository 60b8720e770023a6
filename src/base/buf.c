#include "base/buf.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/array.h"

void buf_deinit(struct buf *buf)
{
	free(buf->data);
	*buf = BUF_INIT(buf->limit);
}

void buf_clear(struct buf *buf)
{
	buf->len = 0;
	buf->status = 0;
	if (buf->data)
		buf->data[0] = '\0';
}

char *buf_reserve(struct buf *buf, size_t n)
{
	if (buf->status)
		return NULL;
	if (n > buf->limit - buf->len)
		buf->status = -EFBIG;
	else
		buf->status = ARRAY_RESERVE(buf->data, buf->capacity, buf->len + n + 1);
	if (buf->status)
		return NULL;
	buf->data[buf->len] = '\0';
	return buf->data + buf->len;
}

void buf_commit(struct buf *buf, size_t n)
{
	buf->len += n;
	buf->data[buf->len] = '\0';
}

int buf_append(struct buf *buf, const void *data, size_t n)
{
	char *room = buf_reserve(buf, n);
	if (room && n) {
		memcpy(room, data, n);
		buf_commit(buf, n);
	}
	return buf->status;
}

int buf_printf(struct buf *buf, const char *fmt, ...)
{
	va_list args;
	va_start(args, fmt);
	size_t n = (size_t)vsnprintf(NULL, 0, fmt, args);
	va_end(args);

	char *room = buf_reserve(buf, n);
	if (room) {
		va_start(args, fmt);
		vsnprintf(room, n + 1, fmt, args);
		va_end(args);
		buf_commit(buf, n);
	}
	return buf->status;
}
