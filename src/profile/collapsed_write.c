// The text can be ten times the size of the profile, so it is never held: stacks are merged and
// sorted as rows of name ids, and each line is spelled out only to be written.
#include "profile/collapsed_write.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/array.h"

#define VALUE_TEXT_SIZE 24

struct line {
	const uint32_t *names;
	uint32_t depth;
	uint32_t shared; // once sorted: shared_depth() with the line before
	int64_t value;
};

struct writer {
	const struct profile *profile;
	struct intern names;   // as they are written, each with a ';' after it
	uint32_t *frame_names; // by frame: its name's id plus one, or 0 when not yet known
	struct intern rows;    // name ids, root first
	struct line *lines;    // by row, until they are sorted
	size_t lines_capacity;
	uint32_t *row;
	size_t row_capacity;
	struct buf text;
};

static void writer_deinit(struct writer *writer)
{
	intern_deinit(&writer->names);
	free(writer->frame_names);
	intern_deinit(&writer->rows);
	free(writer->lines);
	free(writer->row);
	buf_deinit(&writer->text);
}

static int name_frame(struct writer *writer, uint32_t frame)
{
	uint32_t name = profile_frame(writer->profile, frame)->name;
	struct buf *text = &writer->text;
	buf_clear(text);
	if (name)
		buf_append(text, profile_string(writer->profile, name),
			   profile_string_len(writer->profile, name));
	else
		buf_puts(text, FRAME_NAME_UNKNOWN);
	for (char *c = text->data, *end = c + text->len; c < end; c++) {
		if (unlikely(*c == ';' || (unsigned char)*c < ' ' || *c == 0x7f))
			*c = '_';
	}
	if (buf_putc(text, ';') < 0)
		return text->status;

	uint32_t id;
	int r = intern_add(&writer->names, text->data, text->len, &id);
	if (r == 0)
		writer->frame_names[frame] = id + 1;
	return r;
}

static int add_stack(struct writer *writer, uint32_t stack, int64_t value)
{
	size_t depth;
	const uint32_t *frames = profile_stack(writer->profile, stack, &depth);
	size_t n_lines = writer->rows.count;
	if (ARRAY_RESERVE(writer->row, writer->row_capacity, depth) < 0 ||
	    ARRAY_RESERVE(writer->lines, writer->lines_capacity, n_lines + 1) < 0)
		return -ENOMEM;

	const uint32_t *frame_names = writer->frame_names;
	uint32_t *row = writer->row;
	for (size_t i = 0; i < depth; i++) {
		int r = likely(frame_names[frames[i]]) ? 0 : name_frame(writer, frames[i]);
		if (r < 0)
			return r;
		row[i] = frame_names[frames[i]] - 1;
	}

	uint32_t id;
	int r = intern_add(&writer->rows, row, depth * sizeof(*row), &id);
	if (r < 0)
		return r;
	if (id == n_lines)
		writer->lines[id] = (struct line){ .depth = depth };
	writer->lines[id].value += value;
	return 0;
}

/** How many names at the root two lines share, leaving out the leaf of either. */
static size_t shared_depth(const struct line *a, const struct line *b, size_t known)
{
	size_t max = MIN(a->depth, b->depth) - 1;
	size_t n = known;
	while (n + 4 <= max && !memcmp(a->names + n, b->names + n, 4 * sizeof(*a->names)))
		n += 4;
	while (n < max && a->names[n] == b->names[n])
		n++;
	return n;
}

static size_t format_value(char text[VALUE_TEXT_SIZE], int64_t value)
{
	return snprintf(text, VALUE_TEXT_SIZE, " %" PRId64, value);
}

/** One byte of a line, counted from the start of the name at this level; -1 past its end. */
static int byte_at(const struct intern *names, const struct line *line, size_t level, size_t at)
{
	size_t len = intern_len(names, line->names[level]) - 1;
	if (at < len || level + 1 < line->depth)
		return ((const unsigned char *)intern_key(names, line->names[level]))[at];
	if (at == len)
		return ' ';
	char value[VALUE_TEXT_SIZE];
	return at - len < format_value(value, line->value) ? value[at - len] : -1;
}

/** Order two lines whose shared_depth() is `level`. */
static int compare_lines(const struct intern *names, const struct line *a, const struct line *b,
			 size_t level)
{
	uint32_t name_a = a->names[level], name_b = b->names[level];
	size_t at = MIN(intern_len(names, name_a), intern_len(names, name_b)) - 1;
	int order = memcmp(intern_key(names, name_a), intern_key(names, name_b), at);

	// One name starts the other, so what follows it decides. No name holds a ';', so this stops
	// at the end of an inner name at the latest.
	for (; !order; at++) {
		int byte = byte_at(names, a, level, at);
		order = byte - byte_at(names, b, level, at);
		if (byte < 0)
			break;
	}
	return order;
}

/**
 * A merge sort that remembers how much each line shares with the one before. Of two candidates,
 * the one that shares more with the last line out comes first, so deep common roots are compared
 * once and not in every round. `spare` has room for half of the lines.
 */
static void sort_lines(const struct intern *names, struct line *lines, size_t n, struct line *spare)
{
	if (n < 2)
		return;
	struct line *a = spare, *a_end = spare + n / 2, *b = lines + n / 2, *b_end = lines + n;
	sort_lines(names, lines, n / 2, spare);
	sort_lines(names, b, n - n / 2, spare);
	memcpy(spare, lines, n / 2 * sizeof(*lines));

	struct line *out = lines;
	while (a < a_end && b < b_end) {
		bool a_first = a->shared > b->shared;
		if (a->shared == b->shared) {
			size_t level = shared_depth(a, b, a->shared);
			a_first = compare_lines(names, a, b, level) < 0;
			(a_first ? b : a)->shared = level;
		}
		*out++ = a_first ? *a++ : *b++;
	}
	memcpy(out, a, (a_end - a) * sizeof(*a));
}

static int write_lines(struct writer *writer, struct output *out)
{
	const struct intern *names = &writer->names;
	struct buf *text = &writer->text;
	// Neighbours share most of their text. This is where each name starts in the last line.
	uint32_t *starts = writer->row;
	for (size_t i = 0; i < writer->rows.count && !out->buf.status; i++) {
		const struct line *line = &writer->lines[i];
		size_t level = line->shared;
		text->len = level ? starts[level] : 0;
		for (; level < line->depth; level++) {
			starts[level] = text->len;
			buf_append(text, intern_key(names, line->names[level]),
				   intern_len(names, line->names[level]));
		}
		if (text->status)
			return text->status;

		char value[VALUE_TEXT_SIZE];
		size_t len = format_value(value, line->value);
		value[len++] = '\n';
		output_write(out, text->data, text->len - 1);
		output_write(out, value, len);
	}
	return 0;
}

int collapsed_write_unit(const struct profile *profile, enum profile_type type,
			 enum collapsed_unit unit, struct output *out, struct error *err)
{
	CLEANUP(writer_deinit)
	struct writer writer = {
		.profile = profile,
		.names = INTERN_INIT(2 * PROFILE_MAX_STRING_BYTES),
		.frame_names = calloc(profile->frames.count + 1, sizeof(uint32_t)),
		.rows = INTERN_INIT(PROFILE_MAX_STACK_BYTES),
		.text = BUF_INIT(PROFILE_MAX_STRING_BYTES),
	};
	int r = writer.frame_names ? 0 : -ENOMEM;
	for (uint32_t stack = 0; r == 0 && stack < profile->stacks.count; stack++) {
		struct measure measure = profile_type_measure(profile, type, stack);
		int64_t value = unit == COLLAPSED_COUNT ? measure.count : measure.value;
		if (value)
			r = add_stack(&writer, stack, value);
	}
	size_t n_lines = writer.rows.count;
	if (r == 0)
		r = ARRAY_RESERVE(writer.lines, writer.lines_capacity, n_lines + n_lines / 2);
	if (r == 0 && n_lines) {
		for (uint32_t id = 0; id < n_lines; id++)
			writer.lines[id].names = intern_key(&writer.rows, id);
		sort_lines(&writer.names, writer.lines, n_lines, writer.lines + n_lines);
		r = write_lines(&writer, out);
	}
	return r < 0 ? profile_error(err, r) : output_finish(out, err);
}

int collapsed_write(const struct profile *profile, enum profile_type type, struct output *out,
		    struct error *err)
{
	bool samples = type == PROFILE_CPU || type == PROFILE_WALL;
	return collapsed_write_unit(profile, type, samples ? COLLAPSED_COUNT : COLLAPSED_VALUE, out,
				    err);
}
