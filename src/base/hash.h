// Hashing for in-memory tables, and random numbers. Neither is cryptographic.
#pragma once

#include <stddef.h>
#include <stdint.h>

/** Seeded at random for each run, since targets and files choose the keys. */
uint64_t hash_bytes(const void *data, size_t len);
/** The same in every run and release, for names and stored checksums. */
uint64_t hash_stable(const void *data, size_t len);

uint64_t random_u64(void);
