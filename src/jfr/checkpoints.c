#include "jfr/checkpoints.h"

#include <inttypes.h>

#include "jfr/bounds.h"
#include "jfr/values.h"

/** Pools have no length, so even those of no use are walked value by value. */
static void read_pool(struct metadata *metadata, struct cursor *cursor, size_t *n_constants)
{
	uint64_t id = cursor_varint(cursor);
	size_t count = cursor_count(cursor);
	if (!count)
		return;
	struct type *type = metadata_type(metadata, id);
	if (!type) {
		cursor_fail(cursor, "a constant pool has the undeclared type %" PRIu64, id);
		return;
	}
	*n_constants += count;
	if (*n_constants > JFR_MAX_CONSTANTS) {
		cursor_fail(cursor, "the chunk passes the limit of %u constants",
			    JFR_MAX_CONSTANTS);
		return;
	}

	while (count-- && cursor_ok(cursor)) {
		uint64_t key = cursor_varint(cursor);
		// Checkpoints come last first, so of a repeated key the earliest stays, as in the
		// JDK.
		size_t offset = cursor_offset(cursor);
		chunk_check(cursor->chunk, offset, pool_put(&type->pool, key, offset, count));
		value_skip(cursor, type);
	}
}

int checkpoints_read(struct metadata *metadata, struct chunk *chunk, size_t *ret_n_checkpoints)
{
	size_t n_constants = 0, n_bytes = 0, n_checkpoints = 0;
	for (uint64_t offset = chunk->last_checkpoint, delta = 1; delta && !chunk->status;
	     offset += delta) {
		struct cursor events = cursor_at(chunk, offset);
		struct cursor cursor = cursor_event(&events);
		if (cursor_varint(&cursor) != TYPE_ID_CHECKPOINT)
			chunk_fail(chunk, offset, "a checkpoint should start here");
		n_checkpoints++;
		n_bytes += cursor_offset(&events) - offset;
		if (n_bytes > chunk->size)
			chunk_fail(chunk, offset, "the checkpoints form a loop");

		cursor_skip_varints(&cursor, 2); // start, duration
		delta = cursor_varint(&cursor);
		if (offset + delta < CHUNK_HEADER_SIZE || offset + delta >= chunk->size)
			chunk_fail(chunk, offset, "the previous checkpoint lies outside the chunk");
		cursor_skip(&cursor, 1); // what the checkpoint was for
		for (size_t n = cursor_count(&cursor); n && cursor_ok(&cursor); n--)
			read_pool(metadata, &cursor, &n_constants);
		if (cursor_left(&cursor))
			cursor_fail(&cursor, "a checkpoint's pools end before its size says");
	}
	*ret_n_checkpoints = n_checkpoints;
	return chunk->status;
}
