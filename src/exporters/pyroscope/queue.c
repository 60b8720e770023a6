#include "exporters/pyroscope/queue.h"

#include <utlist.h>

void queue_deinit(struct queue *queue)
{
	request_list_destroy(queue->requests);
	*queue = (struct queue){ .max_bytes = queue->max_bytes };
}

void queue_add(struct queue *queue, struct request *request)
{
	queue->count++;
	queue->bytes += request_size(request);

	// Nearly always the newest, which needs no search.
	struct request *later = NULL;
	if (queue->requests && queue->requests->prev->start_ns > request->start_ns) {
		for (later = queue->requests; later->start_ns <= request->start_ns;)
			later = later->next;
	}
	DL_PREPEND_ELEM(queue->requests, later, request);
}

static struct request *take(struct queue *queue, struct request *request)
{
	if (!request)
		return NULL;
	// NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a head with no next is its own prev
	DL_DELETE(queue->requests, request);
	queue->count--;
	queue->bytes -= request_size(request);
	return request;
}

struct request *queue_take_next(struct queue *queue)
{
	struct request *best = queue->requests;
	for (struct request *request = best; request && best->attempts; request = request->next) {
		if (request->attempts < best->attempts)
			best = request;
	}
	return take(queue, best);
}

struct request *queue_take_excess(struct queue *queue)
{
	return queue->bytes > queue->max_bytes ? take(queue, queue->requests) : NULL;
}

struct request *queue_take_older(struct queue *queue, int64_t start_ns)
{
	struct request *oldest = queue->requests;
	return oldest && oldest->start_ns < start_ns ? take(queue, oldest) : NULL;
}
