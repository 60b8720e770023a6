// The text of --help, and the reference table of options.
#pragma once

#include "agent/config.h"

/** `commands` has a COMMAND_BIT() for each one to list. */
void help_overview(struct buf *out, unsigned commands);
void help_command(struct buf *out, enum command command);
/** Every option as a Markdown table, which docs/configuration.md repeats. */
void help_options(struct buf *out);
