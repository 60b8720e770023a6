#include "agent/agent.h"
#include "base/log.h"
#include "cli/commands.h"

int command_run(struct invocation *invocation)
{
	// The journal stamps each line itself.
	log_set_timestamps(!getenv("JOURNAL_STREAM"));
	struct error err;
	int r = agent_run(&invocation->source, TAKE_PTR(invocation->config), &err);
	if (r >= 0)
		return r;
	log_set_timestamps(false);
	log_error("%s", err.message);
	return r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
}
