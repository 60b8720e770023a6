// A flat table from a chunk's sparse 64-bit keys to small values. It is looked up for every frame
// and event, which is too often for base/intern.h's byte strings.
#pragma once

#include <stdint.h>

#include "base/macros.h"

struct keymap_slot {
	uint64_t key;
	uint32_t value; // 0 is a free slot
	uint32_t memo;	// for the table's user; starts at 0
};

struct keymap {
	struct keymap_slot *slots;
	size_t count, n_slots;
	uint64_t multiplier; // random, since the file chooses the keys
	unsigned shift;
};

void keymap_deinit(struct keymap *map);
/** Make room for n more keys, which moves the slots. 0 or -ENOMEM. */
int keymap_reserve(struct keymap *map, size_t n) MUST_CHECK;

/** The key's slot, or the free one where it belongs. The table must have slots. */
static inline struct keymap_slot *keymap_probe(const struct keymap *map, uint64_t key)
{
	// One multiplication alone spreads runs of keys badly under some multipliers.
	uint64_t hash = key * map->multiplier;
	size_t i = ((hash ^ hash >> 32) * map->multiplier) >> map->shift;
	while (map->slots[i].key != key && map->slots[i].value)
		i = (i + 1) & (map->n_slots - 1);
	return &map->slots[i];
}

static inline struct keymap_slot *keymap_find(const struct keymap *map, uint64_t key)
{
	struct keymap_slot *slot = map->slots ? keymap_probe(map, key) : NULL;
	return slot && slot->value ? slot : NULL;
}

/** Add or replace a key, for which there must be room. The value is not 0. */
static inline void keymap_put(struct keymap *map, uint64_t key, uint32_t value)
{
	struct keymap_slot *slot = keymap_probe(map, key);
	map->count += !slot->value;
	*slot = (struct keymap_slot){ .key = key, .value = value };
}
