// "Did you mean": the valid word nearest to what somebody typed.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SPELLING_MAX_WORD 64

struct spelling {
	const char *typed;
	char nearest[SPELLING_MAX_WORD]; // "" until a near word is offered
	size_t distance;
	char hint[SPELLING_MAX_WORD + 32];
};

#define SPELLING_INIT(word) ((struct spelling){ .typed = (word) })

/** Equal apart from letter case, and with '-' and '_' alike. */
bool spelling_same(const char *a, const char *b);

void spelling_offer(struct spelling *spelling, const char *valid);
/** "; did you mean 'WORD'?" to end a message with, or "" if no word was near. */
const char *spelling_hint(struct spelling *spelling);
