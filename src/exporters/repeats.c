#include "exporters/repeats.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "base/hash.h"
#include "base/log.h"

#define STATUS_PREFIX "HTTP "

static uint64_t cause_key(const char *cause)
{
	char text[1024];
	size_t len = 0;
	// The status is the one number that tells causes apart.
	const char *status = strstr(cause, STATUS_PREFIX);
	const char *status_end =
		status ? status + strnlen(status, strlen(STATUS_PREFIX "000")) : cause;
	const char *last_brace = strrchr(cause, '}');
	for (const char *c = cause; *c && len < sizeof(text); c++) {
		if (*c == '{' && last_brace && last_brace > c)
			c = last_brace;
		else if (!isdigit((unsigned char)*c) || c < status_end)
			text[len++] = *c;
	}
	return hash_stable(text, len);
}

bool repeats_admit(struct repeats *repeats, const char *cause, int64_t now, uint64_t *ret_hidden)
{
	uint64_t key = cause_key(cause);
	// This cause's entry, else the one that has been quiet longest.
	struct repeat *entry = repeats->causes;
	for (size_t i = 1; i < REPEATS_MAX_CAUSES && entry->key != key; i++) {
		struct repeat *other = &repeats->causes[i];
		if (other->key == key || other->quiet_until < entry->quiet_until)
			entry = other;
	}
	if (now < entry->quiet_until) {
		entry->n_hidden += entry->key == key;
		return false;
	}
	*ret_hidden = entry->key == key ? entry->n_hidden : 0;
	*entry = (struct repeat){ .key = key, .quiet_until = now + REPEATS_QUIET_NS };
	return true;
}

bool repeats_warn(struct repeats *repeats, const char *subject, const char *cause)
{
	uint64_t hidden;
	bool admitted = repeats_admit(repeats, cause, clock_monotonic(), &hidden);
	if (!admitted)
		log_debug("%s: %s", subject, cause);
	else if (hidden)
		log_warn("%s: %s (and %" PRIu64 " more like it)", subject, cause, hidden);
	else
		log_warn("%s: %s", subject, cause);
	return admitted;
}
