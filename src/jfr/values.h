// Walking values by their metadata. Nothing is decoded ahead of time: a value is a type and a
// place in the chunk.
#pragma once

#include "jfr/cursor.h"
#include "jfr/metadata.h"

struct value {
	const struct type *type; // NULL for null, or for a key that the pool lacks
	uint32_t offset;
};

void value_skip(struct cursor *cursor, const struct type *type);
void field_skip(struct cursor *cursor, const struct field *field);

/** Step over a field. Returns its number or key, or where it starts if it is neither. */
static inline __attribute__((always_inline)) uint64_t field_read(struct cursor *cursor,
								 const struct field *field)
{
	if (likely(field->varint))
		return cursor_varint(cursor);
	if (field->type->encoding == ENCODING_BYTE && !field->array)
		return cursor_byte(cursor);
	// Only a copy has its address taken, so that the caller's cursor can stay in registers.
	struct cursor copy = *cursor;
	size_t offset = cursor_offset(cursor);
	field_skip(&copy, field);
	cursor->pos = copy.pos;
	return offset;
}

static inline bool field_is_number(const struct field *field)
{
	return !field->pooled && !field->array &&
	       (field->type->encoding == ENCODING_VARINT || field->type->encoding == ENCODING_BYTE);
}

/** The value that a result of field_read() stands for. Null for a number or an array. */
static inline struct value field_value(const struct field *field, uint64_t raw)
{
	if (likely(field->pooled && !field->array)) {
		const struct constant *constant = pool_find(&field->type->pool, raw);
		return constant ? (struct value){ field->type, constant->offset }
				: (struct value){ 0 };
	}
	if (field->array || field_is_number(field))
		return (struct value){ 0 };
	return (struct value){ field->type, raw };
}

/** Find a field of a value, and put a cursor on it. NULL if there is none. */
const struct field *value_seek(struct chunk *chunk, struct value value, enum field_name name,
			       struct cursor *ret);
/** The value in a field, or null. */
struct value value_get(struct chunk *chunk, struct value value, enum field_name name);
/** The number in a field, or 0. */
uint64_t value_get_number(struct chunk *chunk, struct value value, enum field_name name);

/** Append a string, or the one that a symbol or a state wraps. Null appends nothing. */
void value_append_text(struct chunk *chunk, struct value value, struct buf *text);
/** The same into an emptied buffer. */
const char *value_text(struct chunk *chunk, struct value value, struct buf *text);
