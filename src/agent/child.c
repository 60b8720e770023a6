#include "agent/child.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

int child_start(struct child *child, char *const argv[], const sigset_t *mask, struct error *err)
{
	prctl(PR_SET_CHILD_SUBREAPER, 1);

	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, mask);
	int r = posix_spawnp(&child->pid, argv[0], NULL, &attributes, argv, environ);
	posix_spawnattr_destroy(&attributes);
	if (r != 0)
		return error_set(err, r, "cannot run %s", argv[0]);
	child->running = true;
	return 0;
}

void child_reap(struct child *child)
{
	// __WNOTHREAD: workers wait for their own helper processes.
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WNOTHREAD)) > 0;) {
		if (pid != child->pid || !child->running)
			continue;
		child->running = false;
		child->exit_status =
			WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	}
}
