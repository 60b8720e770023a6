#pragma once

#include <stdbool.h>

/** Whether a CAP_ number is in effect. For explaining a failure: to find out, just try. */
bool has_capability(int capability);
