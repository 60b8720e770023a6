// Where requests go and as whom: the settings, checked and resolved. Uses no network.
#pragma once

#include "base/error.h"
#include "exporters/settings.h"

#define ENDPOINT_MAX_PASSWORD_FILE (16 * KIB)

struct endpoint {
	char *base_url;	       // without user-info or a closing slash, so it is safe to show
	char *user, *password; // both or neither
	char *password_file;   // or NULL
	char *tenant;	       // or NULL
	int64_t timeout_ns;
};

/** Release with endpoint_deinit(), after a failure too. No message holds a secret. */
int endpoint_init(struct endpoint *endpoint, const struct pyroscope_settings *settings,
		  struct error *err) MUST_CHECK;
/** Read the password file again, if there is one. A failure keeps the old password. */
int endpoint_refresh(struct endpoint *endpoint, struct error *err) MUST_CHECK;
void endpoint_deinit(struct endpoint *endpoint);
