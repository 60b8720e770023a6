#include "jfr/values.h"

#include "jfr/bounds.h"
#include "jfr/encodings.h"

static void skip_values(struct cursor *cursor, const struct type *type, size_t n, int depth);

static void skip_field(struct cursor *cursor, const struct field *field, int depth)
{
	size_t n = field->array ? cursor_count(cursor) : 1;
	if (field->pooled)
		cursor_skip_varints(cursor, n);
	else
		skip_values(cursor, field->type, n, depth);
}

static void skip_values(struct cursor *cursor, const struct type *type, size_t n, int depth)
{
	const uint8_t *start = cursor->pos;
	if (type->n_varints) {
		cursor_skip_varints(cursor, (uint64_t)n * type->n_varints);
	} else if (type->encoding == ENCODING_BYTE) {
		cursor_skip(cursor, n);
	} else if (type->encoding == ENCODING_FLOAT || type->encoding == ENCODING_DOUBLE) {
		cursor_skip(cursor, (uint64_t)n * (type->encoding == ENCODING_FLOAT ? 4 : 8));
	} else if (type->encoding == ENCODING_STRING) {
		while (n-- && cursor_ok(cursor))
			string_skip(cursor);
	} else if (depth >= JFR_MAX_NESTING) {
		cursor_fail(cursor, "values are nested deeper than the limit of %d",
			    JFR_MAX_NESTING);
	} else {
		while (n-- &&
		       chunk_spend(cursor->chunk, cursor_offset(cursor), 1 + type->n_fields)) {
			for (size_t i = 0; i < type->n_fields; i++)
				skip_field(cursor, &type->fields[i], depth + 1);
		}
	}
	chunk_spend(cursor->chunk, cursor_offset(cursor), (cursor->pos - start) / 4);
}

void value_skip(struct cursor *cursor, const struct type *type)
{
	skip_values(cursor, type, 1, 0);
}

void field_skip(struct cursor *cursor, const struct field *field)
{
	skip_field(cursor, field, 0);
}

const struct field *value_seek(struct chunk *chunk, struct value value, enum field_name name,
			       struct cursor *ret)
{
	if (!value.type || !chunk_spend(chunk, value.offset, value.type->n_fields))
		return NULL;
	struct cursor cursor = cursor_at(chunk, value.offset);
	for (size_t i = 0; i < value.type->n_fields; i++) {
		const struct field *field = &value.type->fields[i];
		if (field->name == name) {
			*ret = cursor;
			return field;
		}
		field_read(&cursor, field);
	}
	return NULL;
}

struct value value_get(struct chunk *chunk, struct value value, enum field_name name)
{
	struct cursor cursor;
	const struct field *field = value_seek(chunk, value, name, &cursor);
	return field ? field_value(field, field_read(&cursor, field)) : (struct value){ 0 };
}

uint64_t value_get_number(struct chunk *chunk, struct value value, enum field_name name)
{
	struct cursor cursor;
	const struct field *field = value_seek(chunk, value, name, &cursor);
	return field && field_is_number(field) ? field_read(&cursor, field) : 0;
}

void value_append_text(struct chunk *chunk, struct value value, struct buf *text)
{
	for (int depth = 0; value.type; depth++) {
		struct cursor cursor = cursor_at(chunk, value.offset);
		if (depth == JFR_MAX_NESTING) {
			cursor_fail(&cursor, "a string's references pass the limit of %d",
				    JFR_MAX_NESTING);
			return;
		}

		const struct field *inner = value.type->fields;
		const struct field pooled = { .type = (struct type *)value.type, .pooled = true };
		if (value.type->encoding != ENCODING_STRING) {
			if (!inner)
				return;
			value = field_value(inner,
					    inner->varint ? cursor_varint(&cursor) : value.offset);
		} else if (*cursor.pos == STRING_POOLED) {
			cursor_skip(&cursor, 1);
			value = field_value(&pooled, cursor_varint(&cursor));
		} else {
			string_append(&cursor, text);
			return;
		}
	}
}

const char *value_text(struct chunk *chunk, struct value value, struct buf *text)
{
	buf_clear(text);
	value_append_text(chunk, value, text);
	return buf_str(text);
}
