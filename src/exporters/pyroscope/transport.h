// Sends requests with libcurl from the event loop, over connections that it keeps open.
#pragma once

#include <event2/event.h>

#include "exporters/pyroscope/endpoint.h"
#include "exporters/pyroscope/reply.h"
#include "exporters/pyroscope/request.h"

#define TRANSPORT_MAX_REPLY (64 * KIB)
// Pyroscope answers only when it next flushes, twice a second, so one at a time would be too slow.
#define TRANSPORT_MAX_REQUESTS 8

struct transport;

/** Hands the request back. It must not call the transport. sent_at is monotonic. */
typedef void transport_done_fn(void *context, struct request *request, int64_t sent_at,
			       const struct reply *reply);

/** The endpoint is borrowed. */
int transport_create(struct event_base *loop, const struct endpoint *endpoint,
		     transport_done_fn *done, void *context, struct transport **ret,
		     struct error *err) MUST_CHECK;
/** Abandon and free the requests that are under way. */
void transport_destroy(struct transport *transport);

/** Returns 0 and takes the request, to call done() later from the loop; or -ENOMEM. */
int transport_send(struct transport *transport, struct request *request) MUST_CHECK;
/** How many requests are under way. */
size_t transport_count(const struct transport *transport);
