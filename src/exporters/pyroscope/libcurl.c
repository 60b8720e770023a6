#include "exporters/pyroscope/libcurl.h"

#include <dlfcn.h>
#include <stdbool.h>

struct libcurl libcurl;

int libcurl_load(struct error *err)
{
	static bool loaded;
	if (loaded)
		return 0;
	void *library = dlopen("libcurl.so.4", RTLD_NOW) ?: dlopen("libcurl-gnutls.so.4", RTLD_NOW);
	if (!library)
		return error_say(err, ELIBACC, "uploads need libcurl.so.4: %s", dlerror());

#define RESOLVE(name)                                        \
	if (!(libcurl.name = dlsym(library, "curl_" #name))) \
		return error_say(err, ELIBACC, "uploads need libcurl 7.80 or later: %s", dlerror());
	LIBCURL_FUNCTIONS(RESOLVE)
	loaded = true;
	return 0;
}
