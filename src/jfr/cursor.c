#include "jfr/cursor.h"

#define EACH_BYTE 0x0101010101010101

/** Byte i of the result counts the integers that end at or before byte i. */
static uint64_t count_stops(uint64_t stops)
{
	return (stops >> 7) * EACH_BYTE;
}

/**
 * Skip short integers a word at a time, and return how many are left. The ninth byte of a long
 * one would be miscounted, so this stops at any four bytes in which none ends.
 */
static uint64_t skip_words(struct cursor *cursor, uint64_t n)
{
	uint64_t last_stops = VARINT_MORE_BITS;
	while (n > 8 && cursor_left(cursor) >= 8) {
		uint64_t stops = ~cursor_word(cursor) & VARINT_MORE_BITS;
		if (!(uint32_t)stops || !(stops >> 32))
			break;
		n -= count_stops(stops) >> 56;
		cursor->pos += 8;
		last_stops = stops;
	}
	cursor->pos -= __builtin_clzll(last_stops) / 8;
	return n;
}

const uint8_t *cursor_after_varints(struct cursor cursor, uint64_t n)
{
	while (n) {
		n = skip_words(&cursor, n);
		uint64_t stops = ~cursor_word(&cursor) & VARINT_MORE_BITS;
		size_t len = VARINT_MAX_BYTES;
		uint64_t taken = 1;
		if (likely(stops)) {
			uint64_t counts = count_stops(stops);
			taken = MIN(n, counts >> 56);
			uint64_t enough = (counts + (0x80 - taken) * EACH_BYTE) & VARINT_MORE_BITS;
			len = __builtin_ctzll(enough) / 8 + 1;
		}
		n = cursor_skip(&cursor, len) ? n - taken : 0;
	}
	return cursor.pos;
}
