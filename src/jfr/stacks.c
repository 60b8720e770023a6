#include "jfr/stacks.h"

#include "base/array.h"
#include "base/text.h"
#include "jfr/bounds.h"
#include "jfr/names.h"

#define MAX_NAME_BYTES (8 * JFR_MAX_STRING_BYTES)
#define USUAL_FRAME_FIELDS 4 // method, line, bytecode index and type
#define UNNAMED_THREAD "[unnamed]"

struct stacks stacks_init(struct chunk *chunk, struct profile *profile, bool line_numbers)
{
	return (struct stacks){
		.chunk = chunk,
		.profile = profile,
		.line_numbers = line_numbers,
		.name = BUF_INIT(MAX_NAME_BYTES),
		.scratch = BUF_INIT(MAX_NAME_BYTES),
	};
}

void stacks_next_chunk(struct stacks *stacks)
{
	keymap_deinit(&stacks->stacks);
	keymap_deinit(&stacks->threads);
}

void stacks_deinit(struct stacks *stacks)
{
	stacks_next_chunk(stacks);
	free(stacks->java_frames);
	keymap_deinit(&stacks->lines);
	free(stacks->frames);
	buf_deinit(&stacks->name);
	buf_deinit(&stacks->scratch);
}

static void remember(struct stacks *stacks, struct keymap *map, uint64_t key, uint32_t id)
{
	chunk_check(stacks->chunk, 0, keymap_put(map, key, id + 1));
}

static uint32_t marker_frame(struct stacks *stacks, const char *name)
{
	uint32_t id = 0;
	chunk_check(stacks->chunk, 0,
		    profile_intern_named_frame(stacks->profile, name, FRAME_OTHER, &id));
	return id;
}

static uint32_t intern_text(struct stacks *stacks, size_t offset, const struct buf *text)
{
	uint32_t id = 0;
	if (chunk_check(stacks->chunk, offset, text->status))
		chunk_check(stacks->chunk, offset,
			    profile_intern_string(stacks->profile, buf_str(text), text->len, &id));
	return id;
}

static uint32_t intern_frame(struct stacks *stacks, size_t offset, const struct frame *frame)
{
	uint32_t id = 0;
	chunk_check(stacks->chunk, offset, profile_intern_frame(stacks->profile, frame, &id));
	return id;
}

/** Each chunk names its methods anew. This finds their frames without a second hash. */
static uint32_t java_frame(struct stacks *stacks, size_t offset, uint32_t name)
{
	if (!chunk_check(stacks->chunk, offset,
			 ARRAY_RESERVE(stacks->java_frames, stacks->java_frames_capacity,
				       (size_t)name + 1)))
		return 0;
	while (stacks->n_java_frames <= name)
		stacks->java_frames[stacks->n_java_frames++] = 0;
	if (!stacks->java_frames[name])
		stacks->java_frames[name] =
			1 + intern_frame(stacks, offset,
					 &(struct frame){ .name = name, .kind = FRAME_JAVA });
	return stacks->java_frames[name] - 1;
}

uint32_t stacks_thread_frame(struct stacks *stacks, struct value thread)
{
	uint32_t known = keymap_get(&stacks->threads, thread.offset);
	if (known)
		return known - 1;

	struct chunk *chunk = stacks->chunk;
	if (!*value_text(chunk, value_get(chunk, thread, FIELD_JAVA_NAME), &stacks->name))
		value_text(chunk, value_get(chunk, thread, FIELD_OS_NAME), &stacks->name);
	normalise_thread_name(&stacks->name);
	uint32_t id = marker_frame(stacks, stacks->name.len ? stacks->name.data : UNNAMED_THREAD);
	remember(stacks, &stacks->threads, thread.offset, id);
	return id;
}

static enum frame_kind method_kind(struct stacks *stacks, struct value frame, struct value method)
{
	struct chunk *chunk = stacks->chunk;
	const char *type = value_text(chunk, value_get(chunk, frame, FIELD_TYPE), &stacks->scratch);
	if (str_eq(type, "Kernel"))
		return FRAME_KERNEL;
	if (str_eq(type, "C++"))
		return FRAME_NATIVE;
	// "Native" proves nothing: to the JDK it is a Java method declared native. async-profiler
	// gives C functions a descriptor that no Java method has.
	struct value descriptor = value_get(chunk, method, FIELD_DESCRIPTOR);
	return str_eq(value_text(chunk, descriptor, &stacks->scratch), "()L;") ? FRAME_NATIVE
									       : FRAME_JAVA;
}

/** The frame for a method, without a line. */
static uint32_t method_frame(struct stacks *stacks, struct value trace_frame, struct value method)
{
	struct chunk *chunk = stacks->chunk;
	struct buf *name = &stacks->name;
	if (!method.type)
		return marker_frame(stacks, FRAME_NAME_UNKNOWN);

	struct frame frame = { .kind = method_kind(stacks, trace_frame, method) };
	value_text(chunk, value_get(chunk, value_get(chunk, method, FIELD_TYPE), FIELD_NAME), name);
	if (frame.kind != FRAME_JAVA) {
		// async-profiler puts the library where the class would be.
		frame.module = intern_text(stacks, method.offset, name);
		buf_clear(name);
	} else if (name->len) {
		normalise_class_name(name);
		buf_putc(name, '.');
	}

	size_t start = name->len;
	value_append_text(chunk, value_get(chunk, method, FIELD_NAME), name);
	if (name->len == start)
		buf_puts(name, FRAME_NAME_UNKNOWN);
	else if (frame.kind == FRAME_JAVA)
		normalise_method_name(name, start);
	frame.name = intern_text(stacks, method.offset, name);
	return frame.kind == FRAME_JAVA ? java_frame(stacks, method.offset, frame.name)
					: intern_frame(stacks, method.offset, &frame);
}

static uint32_t frame_at_line(struct stacks *stacks, uint32_t id, uint32_t line)
{
	uint64_t key = (uint64_t)id << 32 | line;
	uint32_t known = keymap_get(&stacks->lines, key);
	if (likely(known))
		return known - 1;
	if (stacks->chunk->status)
		return 0;

	struct frame frame = *profile_frame(stacks->profile, id);
	frame.line = line;
	id = intern_frame(stacks, 0, &frame);
	remember(stacks, &stacks->lines, key, id);
	return id;
}

/** The frame for a pooled method. The constant's memo holds the answer, plus one. */
static inline uint32_t pooled_method_frame(struct stacks *stacks, struct value trace_frame,
					   const struct type *methods, uint64_t key)
{
	struct constant *method = pool_find(&methods->pool, key);
	if (unlikely(!method))
		return marker_frame(stacks, FRAME_NAME_UNKNOWN);
	if (unlikely(!method->memo))
		method->memo = 1 + method_frame(stacks, trace_frame,
						(struct value){ methods, method->offset });
	return method->memo - 1;
}

/** Whether a frame is four varints, and starts with its method's key and its line. */
static bool is_usual_layout(const struct field *frames)
{
	const struct field *fields = frames->type->fields;
	return !frames->pooled && frames->type->n_varints == USUAL_FRAME_FIELDS &&
	       fields[0].name == FIELD_METHOD && fields[0].pooled &&
	       fields[1].name == FIELD_LINE_NUMBER && !fields[1].pooled;
}

/** Most of a recording's bytes go through this loop. Frames come leaf first. */
static void read_usual_frames(struct stacks *stacks, struct cursor cursor, const struct type *type,
			      uint32_t *ids, size_t depth)
{
	const struct type *methods = type->fields[0].type;
	const bool line_numbers = stacks->line_numbers;
	while (depth--) {
		struct value frame = { type, cursor_offset(&cursor) };
		struct cursor fields = cursor;
		cursor_skip_varints(&cursor, USUAL_FRAME_FIELDS);
		uint32_t id = pooled_method_frame(stacks, frame, methods, cursor_varint(&fields));
		int32_t line = line_numbers ? (int32_t)cursor_varint(&fields) : 0;
		ids[depth] = line > 0 ? frame_at_line(stacks, id, line) : id;
	}
}

static void read_any_frames(struct stacks *stacks, struct cursor cursor, const struct field *frames,
			    uint32_t *ids, size_t depth)
{
	struct chunk *chunk = stacks->chunk;
	const struct field item = { .type = frames->type,
				    .pooled = frames->pooled,
				    .varint = frames->pooled };
	while (depth-- && !chunk->status) {
		struct value frame = field_value(&item, field_read(&cursor, &item));
		struct cursor at;
		const struct field *method = value_seek(chunk, frame, FIELD_METHOD, &at);
		uint32_t id = method && method->pooled && method->varint
				      ? pooled_method_frame(stacks, frame, method->type,
							    cursor_varint(&at))
				      : method_frame(stacks, frame,
						     value_get(chunk, frame, FIELD_METHOD));
		int32_t line = (int32_t)value_get_number(chunk, frame, FIELD_LINE_NUMBER);
		ids[depth] =
			stacks->line_numbers && line > 0 ? frame_at_line(stacks, id, line) : id;
	}
}

static uint32_t read_stack(struct stacks *stacks, struct value trace, uint32_t thread_frame)
{
	struct chunk *chunk = stacks->chunk;
	struct cursor cursor = { 0 };
	const struct field *frames = value_seek(chunk, trace, FIELD_FRAMES, &cursor);
	if (trace.type && !(frames && frames->array && type_field(frames->type, FIELD_METHOD))) {
		chunk_fail(chunk, trace.offset, "a stack trace has no list of frames with methods");
		return 0;
	}
	size_t depth = frames ? cursor_count(&cursor) : 0;
	if (depth > JFR_MAX_STACK_DEPTH)
		chunk_fail(chunk, trace.offset, "a stack is deeper than the limit of %u frames",
			   JFR_MAX_STACK_DEPTH);
	if (!chunk_spend(chunk, trace.offset, depth ? depth * frames->type->n_fields / 4 : 0) ||
	    !chunk_check(chunk, trace.offset,
			 ARRAY_RESERVE(stacks->frames, stacks->frames_capacity, depth + 2)))
		return 0;

	uint32_t *ids = stacks->frames;
	if (thread_frame != NO_THREAD_FRAME)
		*ids++ = thread_frame;
	if (!depth) {
		*ids++ = marker_frame(stacks, FRAME_NAME_NO_STACK);
	} else {
		if (value_get_number(chunk, trace, FIELD_TRUNCATED))
			*ids++ = marker_frame(stacks, FRAME_NAME_TRUNCATED);
		if (is_usual_layout(frames))
			read_usual_frames(stacks, cursor, frames->type, ids, depth);
		else
			read_any_frames(stacks, cursor, frames, ids, depth);
	}

	uint32_t id = 0;
	if (!chunk->status)
		chunk_check(chunk, trace.offset,
			    profile_intern_stack(stacks->profile, stacks->frames,
						 ids - stacks->frames + depth, &id));
	return id;
}

uint32_t stacks_resolve(struct stacks *stacks, struct value trace, uint32_t thread_frame)
{
	uint64_t key = (uint64_t)thread_frame << 32 | trace.offset;
	uint32_t known = keymap_get(&stacks->stacks, key);
	if (known)
		return known - 1;
	uint32_t id = read_stack(stacks, trace, thread_frame);
	remember(stacks, &stacks->stacks, key, id);
	return id;
}
