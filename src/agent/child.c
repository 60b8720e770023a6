#include "agent/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/file.h"

int child_start(struct child *child, char *const argv[], const sigset_t *mask, struct error *err)
{
	prctl(PR_SET_CHILD_SUBREAPER, 1);

	// Not posix_spawn(): glibc's leaves two of its own signals ignored in the new program.
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_set(err, errno, "cannot run %s", argv[0]);
	CLEANUP(closep) int failure_in = ends[0];
	CLEANUP(closep) int failure_out = ends[1];
	child->pid = fork();
	if (child->pid < 0)
		return error_set(err, errno, "cannot run %s", argv[0]);
	if (child->pid == 0) {
		sigprocmask(SIG_SETMASK, mask, NULL);
		execvp(argv[0], argv);
		fd_write_all(failure_out, &errno, sizeof(errno));
		_exit(EXIT_FAILURE);
	}

	closep(&failure_out);
	int failure;
	if (read(failure_in, &failure, sizeof(failure)) == sizeof(failure))
		return error_set(err, failure, "cannot run %s", argv[0]);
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
