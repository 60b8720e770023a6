// JFR's six encodings of a string.
#pragma once

#include "base/buf.h"
#include "jfr/cursor.h"

enum string_tag {
	STRING_NULL,
	STRING_EMPTY,
	STRING_POOLED,
	STRING_UTF8,
	STRING_UTF16,
	STRING_LATIN1,
};

void string_skip(struct cursor *cursor);
/** Append a string that is not pooled as UTF-8. Bytes that are invalid stay so. */
void string_append(struct cursor *cursor, struct buf *text);
