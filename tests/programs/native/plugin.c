// The library for the dlopen mode of chains.c. It does half of the work, and its caller the rest.
#include "chains.h"

uint64_t plugin_work(uint64_t (*callback)(uint64_t), uint64_t n);

FRAME static uint64_t plugin_spin(uint64_t n)
{
	return churn(n, n);
}

uint64_t plugin_work(uint64_t (*callback)(uint64_t), uint64_t n)
{
	return plugin_spin(n) + callback(n);
}
