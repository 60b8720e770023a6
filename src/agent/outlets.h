// The exporters that the configuration asks for, across reloads.
#pragma once

#include "agent/config.h"
#include "exporters/exporter.h"

#define DEFAULT_OUTPUT_FOLDER "./stoker-profiles"

enum outlet {
	OUTLET_PYROSCOPE,
	OUTLET_FOLDER,
	N_OUTLETS
};

struct outlets {
	struct exporter_host host;
	struct exporter *current[N_OUTLETS];  // NULL where not configured
	struct exporter *replaced[N_OUTLETS]; // by a reload; kept while they have a backlog
};

/** The exporters that a new configuration needs, before it is certain that it will be used. */
struct outlets_change {
	bool changed[N_OUTLETS];
	struct exporter *created[N_OUTLETS];
};

/** An exporter whose settings are the same as before is kept, with its backlog. before may be NULL.
 */
int outlets_prepare(const struct outlets *outlets, const struct config *before,
		    const struct config *after, struct outlets_change *change, struct error *err)
	MUST_CHECK;
void outlets_commit(struct outlets *outlets, struct outlets_change *change);
void outlets_change_deinit(struct outlets_change *change);

void outlets_submit(struct outlets *outlets, const struct snapshot *snapshot);
/** The agent is stopping: try now whatever is waiting. */
void outlets_hurry(struct outlets *outlets);
/** Release the replaced exporters that are done, and say whether all the others are too. */
bool outlets_are_drained(struct outlets *outlets);

/** Counts any backlog as dropped. */
void outlets_deinit(struct outlets *outlets);
