// Runs code that no file backs, and lists it in a perf map that only its owner can read.
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../native/chains.h"

// Counts its argument down to zero.
#ifdef __x86_64__
static const uint8_t loop[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
#else
static const uint32_t loop[] = { 0xf1000400, 0x54ffffe1, 0xd65f03c0 };
#endif

int main(int argc, char **argv)
{
	char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char path[32];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (argc < 2 || code == MAP_FAILED || fd < 0)
		return 1;
	char *unlisted = code + 64;
	memcpy(code, loop, sizeof(loop));
	memcpy(unlisted, loop, sizeof(loop));
	__builtin___clear_cache(code, code + 4096);
	dprintf(fd, "%lx 40 discarded\n%lx 40 JS:*hot app.js:1\n", (long)code, (long)code);

	struct shift shift = shift_begin(argv[1]);
	while (shift_goes_on(&shift)) {
		((void (*)(uint64_t))code)(20 * jitter());
		((void (*)(uint64_t))unlisted)(20 * jitter());
	}
	shift_end(&shift);
	return 0;
}
