#include "jfr/cursor.h"

#define EACH_BYTE 0x0101010101010101

/** Byte i of the result counts the integers that end at or before byte i. */
static uint64_t count_stops(uint64_t stops)
{
	return (stops >> 7) * EACH_BYTE;
}

typedef uint32_t quads __attribute__((vector_size(16)));
typedef uint64_t words __attribute__((vector_size(16)));

/**
 * Skip short integers a block at a time, and return how many are left. The ninth byte of a long
 * one would be miscounted, so this stops at any four bytes in which none ends.
 */
static uint64_t skip_blocks(struct cursor *cursor, uint64_t n)
{
	const uint8_t *pos = cursor->pos;
	quads block[2];
	while ((size_t)(cursor->end - pos) >= sizeof(block)) {
		memcpy(&block[0], pos, sizeof(*block));
		memcpy(&block[1], pos + sizeof(*block), sizeof(*block));
		quads low = ~block[0] >> 7 & 0x01010101, high = ~block[1] >> 7 & 0x01010101;
		words endless = (words)((low == 0) | (high == 0)), stops = (words)(low + high);
		uint64_t count = (stops[0] + stops[1]) * EACH_BYTE >> 56;
		if (count >= n || endless[0] | endless[1])
			break;
		n -= count;
		pos += sizeof(block);
	}
	while (pos > cursor->pos && pos[-1] & 0x80)
		pos--;
	cursor->pos = pos;
	return n;
}

const uint8_t *cursor_after_varints(struct cursor cursor, uint64_t n)
{
	while (n) {
		if (n > 16)
			n = skip_blocks(&cursor, n);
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
