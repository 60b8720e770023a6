// can_sample bpf|perf: whether this kernel lets this user do what the sampler needs. It shares
// nothing with stoker, so that a broken sampler fails its tests rather than skipping them.
#include <err.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int bpf = argc > 1 && strcmp(argv[1], "bpf") == 0;
	struct perf_event_attr event = { .type = PERF_TYPE_SOFTWARE,
					 .size = sizeof(event),
					 .config = PERF_COUNT_SW_CPU_CLOCK,
					 .disabled = 1,
					 .exclude_kernel = !bpf };
	if (syscall(SYS_perf_event_open, &event, bpf ? -1 : 0, bpf ? 0 : -1, -1, 0) < 0)
		err(1, "perf_event_open");
	if (!bpf)
		return 0;

	static union bpf_attr map;
	map.map_type = BPF_MAP_TYPE_RINGBUF;
	map.max_entries = getpagesize();
	if (syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map)) < 0)
		err(1, "a BPF ring buffer");
	if (access("/sys/kernel/btf/vmlinux", R_OK) < 0)
		err(1, "the kernel's BTF");
	return 0;
}
