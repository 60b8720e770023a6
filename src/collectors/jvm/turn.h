// One turn with a JVM: finish its recording, start the next, and read the finished one. A turn
// blocks, so it runs on a worker; what touches the JVM's files runs in a child with its user.
#pragma once

#include "collectors/jvm/probe.h"
#include "profile/profile.h"

/** What lasts from turn to turn. */
struct jvm_link {
	const struct process *process;
	int64_t known_since; // monotonic
	struct jvm_facts facts;
	int tmp_fd;	   // the JVM's /tmp; held so that it can be read after the JVM has ended
	int workspace_fd;  // holds the lock
	bool recording;	   // a recording of ours has been started, and not yet collected
	bool ignored_wake; // it may have answered with a thread dump, so it is not asked again

	unsigned refused_events; // those that this JVM cannot record
	struct error refusal;	 // why not
};

struct jvm_turn {
	struct collector_settings settings; // the turn takes out the refused events
	unsigned recorded_events;	    // those of the recording that ends
	int64_t interval_ns;
	bool last; // start no recording, and clean up

	int result; // as from jvm_probe(); -EBUSY if another agent has the JVM; -ESRCH if it ended
	struct error err;
	struct profile *profile; // may be set even after a failure
	struct error loss;	 // "" unless data was lost
};

void jvm_link_init(struct jvm_link *link, const struct process *process);
void jvm_link_deinit(struct jvm_link *link);

void jvm_take_turn(struct jvm_link *link, struct jvm_turn *turn);
