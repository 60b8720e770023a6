#include "base/array.h"

#include <errno.h>
#include <string.h>

int array_grow(void *items_ptr, size_t *capacity, size_t need, size_t item_size)
{
	size_t grown = MAX(MAX(need, 8), *capacity * 2);
	void *items;
	memcpy(&items, items_ptr, sizeof(items));
	items = reallocarray(items, grown, item_size);
	if (!items)
		return -ENOMEM;
	memcpy(items_ptr, &items, sizeof(items));
	*capacity = grown;
	return 0;
}
