// What the store and the namer know of a binary. Only `refs` changes once it is shared.
#pragma once

#include <stdatomic.h>

#include "symbols/binary.h"
#include "symbols/go_table.h"

#define VDSO_PATH "[vdso]"

struct binary {
	atomic_uint refs;
	struct binary_store *store;
	uint64_t serial;
	int failure;
	struct elf_file elf; // its descriptor is owned; empty after a failure
	struct binary_layout layout;
	struct go_table go;
	char path[]; // as the process sees it
};

/** With one reference, and nothing read yet. NULL when out of memory. */
struct binary *binary_create(struct binary_store *store, const char *path);
/** Read the headers of a file, and take its descriptor. A negative one is the failure. */
void binary_load_file(struct binary *binary, int fd, uint64_t size);
/** The kernel gives every 64-bit process the same vDSO, so the agent's own will do. */
void binary_load_vdso(struct binary *binary);

uint64_t binary_file_offset(const struct binary *binary, uint64_t address);

size_t binary_store_max_bytes(const struct binary_store *store);
