// The Pyroscope exporter, for owners that need more than exporter.h offers.
#pragma once

#include "base/clock.h"
#include "exporters/exporter.h"

// What pyroscope_exporter_create() uses. The age is the server's default limit.
#define PYROSCOPE_QUEUE_BYTES (32 * MIB)
#define PYROSCOPE_MAX_AGE_NS (3600 * NS_PER_SEC)

struct pyroscope_policy {
	size_t queue_bytes;
	int64_t max_age_ns;  // older windows are dropped unsent; 0 leaves it to the server
	int64_t patience_ns; // for how long a failing server is tried again; negative: for ever
	/**
	 * If set, learns how each upload ended, and drops are not logged. failure is NULL for one
	 * that was accepted. Gets the host's context, and must not call the exporter.
	 */
	void (*on_outcome)(void *context, const char *part, const char *failure);
};

int pyroscope_exporter_create_with(const struct exporter_host *host,
				   const struct pyroscope_settings *settings,
				   enum profile_format format,
				   const struct pyroscope_policy *policy, struct exporter **ret,
				   struct error *err) MUST_CHECK;
