#include "base/spelling.h"

#include <ctype.h>
#include <stdio.h>

#include "base/text.h"

static int fold(char c)
{
	return c == '-' ? '_' : tolower((unsigned char)c);
}

bool spelling_same(const char *a, const char *b)
{
	for (; fold(*a) == fold(*b); a++, b++) {
		if (!*a)
			return true;
	}
	return false;
}

/** Insertions, deletions, changes and swaps of neighbours that turn a into b. */
static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len)
{
	unsigned char cost[SPELLING_MAX_WORD + 1][SPELLING_MAX_WORD + 1];
	for (size_t i = 0; i <= a_len; i++) {
		for (size_t j = 0; j <= b_len; j++) {
			if (!i || !j) {
				cost[i][j] = i + j;
				continue;
			}
			int best = cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1]));
			best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
			if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) &&
			    fold(a[i - 2]) == fold(b[j - 1]))
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[a_len][b_len];
}

/** Whether one word is a good part of the other, as in "lib" and "jvm_library". */
static bool overlaps(const char *a, const char *b)
{
	return MIN(strlen(a), strlen(b)) >= 3 && (strcasestr(a, b) || strcasestr(b, a));
}

void spelling_offer(struct spelling *spelling, const char *valid)
{
	const char *typed = spelling->typed;
	size_t typed_len = strnlen(typed, SPELLING_MAX_WORD);
	size_t valid_len = strnlen(valid, SPELLING_MAX_WORD);
	size_t distance = edit_distance(typed, typed_len, valid, valid_len);
	if (distance > MAX(typed_len, valid_len) * 2 / 5 && !overlaps(typed, valid))
		return;
	if (!*spelling->nearest || distance < spelling->distance) {
		str_copy(spelling->nearest, sizeof(spelling->nearest), valid);
		spelling->distance = distance;
	}
}

const char *spelling_hint(struct spelling *spelling)
{
	if (!*spelling->nearest)
		return "";
	snprintf(spelling->hint, sizeof(spelling->hint), "; did you mean '%s'?", spelling->nearest);
	return spelling->hint;
}
