// Requests that wait to be sent, oldest first. Adding never fails and never blocks: the owner
// then takes out, and counts, whatever no longer fits.
#pragma once

#include "exporters/pyroscope/request.h"

/** Set max_bytes and leave the rest zero. Each function that returns a request hands it over. */
struct queue {
	size_t max_bytes;
	size_t count, bytes;
	struct request *requests;
};

void queue_deinit(struct queue *queue);

/** Add a new request, or put back one that was taken. */
void queue_add(struct queue *queue, struct request *request);

/**
 * The next to send, or NULL: the oldest of those tried least, so that a request that keeps
 * failing holds up no other.
 */
struct request *queue_take_next(struct queue *queue);
/** The oldest if the queue is over its limit, else NULL. */
struct request *queue_take_excess(struct queue *queue);
/** The oldest if its window started before this real time, else NULL. */
struct request *queue_take_older(struct queue *queue, int64_t start_ns);
