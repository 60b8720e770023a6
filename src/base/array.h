// Growing arrays: a pointer and a capacity that the caller keeps.
#pragma once

#include "base/macros.h"

int array_grow(void *items_ptr, size_t *capacity, size_t need, size_t item_size) MUST_CHECK;

/** Make room for `need` items; new room is uninitialised. 0 or -ENOMEM, which changes nothing. */
#define ARRAY_RESERVE(items, capacity, need) \
	(likely((need) <= (capacity))        \
		 ? 0                         \
		 : array_grow(&(items), &(capacity), (need), sizeof(*(items))))
