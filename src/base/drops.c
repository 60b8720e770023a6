#include "base/drops.h"

#include <stdatomic.h>

static _Atomic uint64_t counts[N_DROP_CAUSES];

void drops_add(enum drop_cause cause, uint64_t n)
{
	counts[cause] += n;
}

uint64_t drops_count(enum drop_cause cause)
{
	return counts[cause];
}

const char *drop_cause_name(enum drop_cause cause)
{
#define DROP_NAME(cause, name) [cause] = (name),
	static const char *const names[] = { DROP_CAUSES(DROP_NAME) };
	return names[cause];
}
