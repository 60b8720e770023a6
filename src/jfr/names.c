#include "jfr/names.h"

#include <stdbool.h>

#include "base/text.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define MIN_HEX_ID_LEN 4

// All that follows one of these is a counter, a hash or random.
static const char *const class_markers[] = {
	"$$EnhancerByCGLIB$$",
	"$$EnhancerByGuice$$",
	"$$EnhancerBySpringCGLIB$$",
	"$$FastClassByCGLIB$$",
	"$$FastClassByGuice$$",
	"$$FastClassBySpringCGLIB$$",
	"$$KeyFactoryByCGLIB$$",
	"$$SpringCGLIB$$",
	"$$_javassist_",
	"$$_jvst",
	"$ByteBuddy$",
	"$HibernateBasicProxy$",
	"$HibernateProxy$",
	"$MockitoMock$",
	"$auxiliary$",
};
static const char *const method_markers[] = { "$original$", "$accessor$" };

// Classes whose simple name is one of these and a counter.
static const char *const counted_classes[] = {
	"$Proxy",
	"GeneratedMethodAccessor",
	"GeneratedConstructorAccessor",
	"GeneratedSerializationConstructorAccessor",
};

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/** Put one '_' in place of the bytes from `from` up to `to`, if there are any. */
static void blank(struct buf *name, const char *from, const char *to)
{
	if (from == to)
		return;
	char *at = name->data + (from - name->data);
	*at = '_';
	memmove(at + 1, to, name->data + name->len + 1 - to);
	name->len -= to - from - 1;
}

/** Markers start with '$', which few names have many of. */
static bool blank_after_marker(struct buf *name, size_t start, const char *const *markers, size_t n)
{
	for (const char *at = strchr(name->data + start, '$'); at; at = strchr(at + 1, '$')) {
		for (size_t i = 0; i < n; i++) {
			const char *rest =
				at[1] == markers[i][1] ? str_after(at, markers[i]) : NULL;
			if (rest) {
				blank(name, rest, name->data + name->len);
				return true;
			}
		}
	}
	return false;
}

static const char *digits_before(const char *text, const char *end)
{
	while (end > text && is_digit(end[-1]))
		end--;
	return end;
}

/**
 * Where the suffix of a hidden class starts, or `end`. It is an address, a hash or both:
 * /299644693 (JDK 8, 11), +0x0801/1043351526 (17), /0x0801 (21), .0x0801 (async-profiler).
 */
static const char *hidden_suffix(const char *text, const char *end)
{
	const char *hash = digits_before(text, end);
	if (hash < end && hash - text > 1 && (hash[-1] == '/' || hash[-1] == '.'))
		end = hash - 1;

	const char *hex = end;
	while (hex > text && (is_digit(hex[-1]) || (hex[-1] >= 'a' && hex[-1] <= 'f')))
		hex--;
	if (hex < end && hex - text > 3 && hex[-1] == 'x' && hex[-2] == '0' &&
	    (hex[-3] == '+' || hex[-3] == '/' || hex[-3] == '.'))
		end = hex - 3;
	return end;
}

static bool ends_with(const char *text, const char *end, const char *suffix)
{
	size_t len = strlen(suffix);
	return (size_t)(end - text) >= len && !memcmp(end - len, suffix, len);
}

/** Where the counter of a lambda, proxy or accessor class starts, or `end`. */
static const char *class_counter(const char *text, const char *end)
{
	const char *digits = digits_before(text, end);
	if (digits == end || ends_with(text, digits, "$$Lambda"))
		return digits;
	if (ends_with(text, digits, "$$Lambda$"))
		return digits - 1;
	for (size_t i = 0; i < ARRAY_SIZE(counted_classes); i++) {
		if (!ends_with(text, digits, counted_classes[i]))
			continue;
		const char *simple_name = digits - strlen(counted_classes[i]);
		if (simple_name == text || simple_name[-1] == '/' || simple_name[-1] == '.')
			return digits;
	}
	return end;
}

void normalise_class_name(struct buf *name)
{
	if (!name->len)
		return;
	const char *text = name->data, *end = text + name->len;
	if (blank_after_marker(name, 0, class_markers, ARRAY_SIZE(class_markers)))
		return;
	blank(name, class_counter(text, hidden_suffix(text, end)), end);

	// Since JDK 16 each class loader's proxies have a package of their own.
	bool proxy = ends_with(text, text + name->len, "/$Proxy_");
	const char *package = proxy ? strstr(text, "jdk/proxy") : NULL;
	if (package) {
		package += strlen("jdk/proxy");
		blank(name, package, package + strspn(package, DIGITS));
	}
}

void normalise_method_name(struct buf *name, size_t start)
{
	if (start < name->len)
		blank_after_marker(name, start, method_markers, ARRAY_SIZE(method_markers));
}

static bool in_word(char c)
{
	return is_digit(c) || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80);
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

void normalise_thread_name(struct buf *name)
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
			size_t kept = in[len] ? len : (size_t)(digits_before(in, in + len) - in);
			memmove(out, in, kept);
			out += kept;
		}
		in += len;
	}
	*out = '\0';
	name->len = out - text;
}
