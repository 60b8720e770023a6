#include "jfr/keymap.h"

#include <errno.h>

#include "base/hash.h"

void keymap_deinit(struct keymap *map)
{
	free(map->slots);
	*map = (struct keymap){ 0 };
}

int keymap_reserve(struct keymap *map, size_t n)
{
	size_t need = (map->count + n) * 2;
	if (need <= map->n_slots)
		return 0;

	unsigned bits = 4;
	while ((size_t)1 << bits < need)
		bits++;
	struct keymap grown = {
		.slots = calloc((size_t)1 << bits, sizeof(*grown.slots)),
		.count = map->count,
		.n_slots = (size_t)1 << bits,
		.multiplier = hash_bytes(&bits, sizeof(bits)) | 1,
		.shift = 64 - bits,
	};
	if (!grown.slots)
		return -ENOMEM;
	for (size_t i = 0; i < map->n_slots; i++) {
		if (map->slots[i].value)
			*keymap_probe(&grown, map->slots[i].key) = map->slots[i];
	}
	free(map->slots);
	*map = grown;
	return 0;
}
