#include "exporters/pyroscope/backoff.h"

#include "base/macros.h"

void backoff_fail(struct backoff *backoff, int64_t sent_at, int64_t now, uint64_t random)
{
	if (sent_at < backoff->retry_at)
		return;
	if (!backoff->ceiling_ns)
		backoff->failing_since = sent_at;
	backoff->ceiling_ns = MIN(MAX(2 * backoff->ceiling_ns, BACKOFF_FIRST_NS), BACKOFF_MAX_NS);
	backoff->retry_at = now + 1 + (int64_t)(random % (uint64_t)backoff->ceiling_ns);
}

void backoff_succeed(struct backoff *backoff)
{
	backoff->ceiling_ns = 0;
}

void backoff_hurry(struct backoff *backoff, int64_t now)
{
	backoff->ceiling_ns = MIN(backoff->ceiling_ns, BACKOFF_FIRST_NS / 2);
	backoff->retry_at = MIN(backoff->retry_at, now);
}
