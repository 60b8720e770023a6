#include "base/hash.h"

#include <sys/random.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"

// XXH3 would otherwise derive this from a seed at every call on a long key.
static unsigned char secret[XXH3_SECRET_DEFAULT_SIZE];

__attribute__((constructor)) static void choose_secret(void)
{
	XXH3_generateSecret_fromSeed(secret, random_u64());
}

uint64_t hash_bytes(const void *data, size_t len)
{
	return XXH3_64bits_withSecret(data, len, secret, sizeof(secret));
}

uint64_t hash_stable(const void *data, size_t len)
{
	return XXH3_64bits(data, len);
}

uint64_t random_u64(void)
{
	uint64_t value;
	if (getrandom(&value, sizeof(value), GRND_NONBLOCK) == sizeof(value))
		return value;
	// Before Linux 3.17, or early in boot.
	int64_t noise[] = { clock_monotonic(), clock_realtime(), getpid() };
	return hash_stable(noise, sizeof(noise));
}
