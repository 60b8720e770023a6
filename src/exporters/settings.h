// Where windows go. The configuration fills these in and owns the strings; NULL is "not set".
#pragma once

#include <stdint.h>

struct pyroscope_settings {
	char *url;
	char *user;
	char *password;
	char *password_file;
	char *tenant;
	int64_t timeout_ns; // for one request
};

struct folder_settings {
	char *path;
	int64_t max_bytes;
};
