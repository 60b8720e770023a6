// Finding a stripped binary's separate debug file, where GDB would.
#pragma once

#include "base/intern.h"
#include "symbols/binary_private.h"

struct debug_file {
	struct elf_file elf;	// its descriptor is owned, and -1 until a file is found
	struct intern rejected; // files whose checksum is wrong, which takes long to find out
};

#define DEBUG_FILE_INIT ((struct debug_file){ .elf.fd = -1, .rejected = INTERN_INIT(4 * KIB) })

/** Look in a root, which may be -1, and then in the agent's own. Only a file with symbols counts.
 */
bool debug_file_find(struct debug_file *debug, const struct binary *binary, int root_fd);
void debug_file_deinit(struct debug_file *debug);
