// What the C and C++ programs share. The Rust and Go ones behave in the same way:
//
//   PROGRAM SECONDS [MODE [NUMBER]]
//
// It prints "ready", waits for a line, works until it has used SECONDS of cpu time (0: for ever),
// prints "done cpu_ns=N elapsed_ns=N" for that work, and exits when stdin ends.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

// Each such function uses what its callee returns, so that no call becomes a jump.
#define FRAME __attribute__((noinline, used))

static inline int64_t clock_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/** That of the process and of the children that it has waited for. */
static inline int64_t cpu_ns(void)
{
	struct rusage children;
	getrusage(RUSAGE_CHILDREN, &children);
	return clock_ns(CLOCK_PROCESS_CPUTIME_ID) +
	       (children.ru_utime.tv_sec + children.ru_stime.tv_sec) * INT64_C(1000000000) +
	       (children.ru_utime.tv_usec + children.ru_stime.tv_usec) * INT64_C(1000);
}

static inline __attribute__((always_inline)) uint64_t churn(uint64_t state, uint64_t n)
{
	for (state |= 1; n; n--) {
		state ^= state << 13;
		state ^= state >> 7;
		state ^= state << 17;
	}
	return state;
}

/** A tenth of a round of work. It varies, so that rounds cannot beat against a timer. */
static inline uint64_t jitter(void)
{
	return 50000 + churn(clock_ns(CLOCK_MONOTONIC), 4) % 100000;
}

struct shift {
	int64_t start_ns, start_cpu_ns, length_ns;
};

static inline struct shift shift_begin(const char *seconds)
{
	puts("ready");
	fflush(stdout);
	getchar();
	struct shift shift = { clock_ns(CLOCK_MONOTONIC), cpu_ns(),
			       (int64_t)(strtod(seconds, NULL) * 1e9) };
	return shift;
}

static inline int shift_goes_on(const struct shift *shift)
{
	return !shift->length_ns || cpu_ns() - shift->start_cpu_ns < shift->length_ns;
}

static inline void shift_end(const struct shift *shift)
{
	printf("done cpu_ns=%lld elapsed_ns=%lld\n", (long long)(cpu_ns() - shift->start_cpu_ns),
	       (long long)(clock_ns(CLOCK_MONOTONIC) - shift->start_ns));
	fflush(stdout);
	while (getchar() != EOF)
		continue;
}
