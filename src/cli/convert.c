#include "base/heap.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/destination.h"
#include "cli/load.h"
#include "profile/format.h"

static enum profile_format choose_format(const struct config *config)
{
	enum profile_format format = config->format;
	if (format == FORMAT_UNSET && config->output_file)
		format = profile_format_from_path(config->output_file);
	return format == FORMAT_UNSET ? FORMAT_COLLAPSED : format;
}

static int save(const struct profile *profile, enum profile_type type, enum profile_format format,
		const char *path, struct error *err)
{
	CLEANUP(destination_deinit) struct destination destination = DESTINATION_INIT;
	int r = destination_open(&destination, path, err);
	if (r < 0)
		return r;
	CLEANUP(output_deinit) struct output out = output_to_fd(destination.fd);
	r = profile_write(profile, type, format, &out, err);
	return r < 0 ? r : destination_commit(&destination, err);
}

int command_convert(struct invocation *invocation)
{
	heap_favour_speed();
	const struct config *config = invocation->config;
	const struct collector_settings *settings = &config_general_rule(config)->settings;
	const char *from = config->files.items[0], *to = config->output_file;
	enum profile_type type = config->type < 0 ? PROFILE_CPU : (enum profile_type)config->type;
	enum profile_format format = choose_format(config);
	bool to_stdout = !to || str_eq(to, "-");
	if (format == FORMAT_PPROF && to_stdout && isatty(STDOUT_FILENO)) {
		log_error("pprof is binary and would garble the terminal; use -o FILE or a pipe");
		return EXIT_USAGE;
	}

	const struct load_options options = {
		.jfr = {
			.types = PROFILE_TYPE_BIT(type),
			.thread_names = settings->thread_names,
			.line_numbers = format == FORMAT_PPROF,
		},
		.collapsed_type = type,
		.collapsed_rate = settings->rate,
	};
	CLEANUP(profile_unrefp) struct profile *profile = NULL;
	struct error err;
	unsigned types;
	if (load_profile(from, &options, &profile, &types, &err) < 0) {
		log_error("%s", err.message);
		return EXIT_FAILURE;
	}
	if (!profile_has_type(profile, type))
		load_warn_missing(from, type, types);

	if (save(profile, type, format, to, &err) < 0) {
		log_error("%s: %s", to_stdout ? "standard output" : to, err.message);
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
