#include "collectors/collector.h"
#include "collectors/jvm/collector.h"

static const struct collector_ops *const collectors[] = {
	&jvm_collector,
};

const struct collector_ops *collector_for(enum runtime runtime)
{
	for (size_t i = 0; i < ARRAY_SIZE(collectors); i++) {
		if (collectors[i]->runtimes & RUNTIME_BIT(runtime))
			return collectors[i];
	}
	return NULL;
}

int collectors_check(const struct collector_settings *settings, struct error *err)
{
	int r = 0;
	for (size_t i = 0; r == 0 && i < ARRAY_SIZE(collectors); i++)
		r = collectors[i]->check(settings, err);
	return r;
}
