#include "profile/thread_name.h"

#include <ctype.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define MIN_HEX_ID_LEN 4

static bool in_word(char c)
{
	return isalnum((unsigned char)c) || (c & 0x80);
}

/** Whether a word is a number, or a piece of a hash or UUID. */
static bool is_id(const char *word, size_t len)
{
	if (len > 2 && str_after(word, "0x"))
		return strspn(word + 2, HEX_DIGITS) == len - 2;
	return strspn(word, DIGITS) == len ||
	       (len >= MIN_HEX_ID_LEN && strspn(word, HEX_DIGITS) == len &&
		strcspn(word, DIGITS) < len);
}

void thread_name_to_pool(struct buf *name)
{
	if (!name->len)
		return;
	char *text = name->data, *out = text;
	for (const char *in = text; *in;) {
		size_t len = 0;
		while (in_word(in[len]))
			len++;
		if (len && is_id(in, len)) {
			// The separator goes with the number, and so do brackets around it alone.
			if (out > text && strchr("([", out[-1]) && in[len] &&
			    strchr(")]", in[len])) {
				out--;
				len++;
			}
			if (out > text && strchr("-_#=:.@/ ", out[-1]))
				out--;
			else if (out == text)
				len += strspn(in + len, "-_#: ");
		} else {
			// Digits that end the name count threads. Others, as in C2 or log4j2, do
			// not.
			len = MAX(len, 1);
			size_t kept = len;
			while (!in[len] && kept && isdigit((unsigned char)in[kept - 1]))
				kept--;
			memmove(out, in, kept);
			out += kept;
		}
		in += len;
	}
	*out = '\0';
	name->len = out - text;
}
