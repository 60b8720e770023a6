#include "exporters/pyroscope/reply.h"

#include <json.h>

#include "base/text.h"

// Pyroscope lists all labels in the middle of a message, and the cause is at either end.
#define QUOTED_HEAD 240
#define QUOTED_TAIL 240

DEFINE_CLEANUP(struct json_object *, json_object_put)

static bool is_transient(long status, const char *message)
{
	// For pprof, 422 covers both a bad profile and storage that is down.
	if (status == 422)
		return str_after(message, "pushing IngestInput-pprof") &&
		       !strstr(message, "invalid_argument");
	return status == 408 || status == 429 || status >= 500;
}

static const char *advice(long status)
{
	if (status >= 300 && status < 400)
		return " (redirects are not followed: give the final URL)";
	if (status == 401 || status == 403)
		return " (check the user, password and tenant)";
	if (status == 404 || status == 405)
		return " (check the URL: stoker adds /ingest to it)";
	return "";
}

/** Put the message on one line, and leave out the middle of a long one. */
static void quote(const char *message, struct buf *line)
{
	const char *space = " \t\r\n";
	for (const char *word = message; *(word += strspn(word, space));) {
		size_t len = strcspn(word, space);
		buf_puts(line, word == message + strspn(message, space) ? ": " : " ");
		utf8_append_repaired(line, word, len);
		word += len;
	}
	const char gap[] = " ... ";
	if (line->len <= QUOTED_HEAD + sizeof(gap) + QUOTED_TAIL)
		return;
	size_t head = utf8_prefix_len(line->data, line->len, QUOTED_HEAD);
	size_t tail = utf8_prefix_len(line->data, line->len, line->len - QUOTED_TAIL);
	memmove(mempcpy(line->data + head, gap, strlen(gap)), line->data + tail,
		line->len - tail + 1);
	line->len = strlen(line->data);
}

enum verdict reply_judge(const struct reply *reply, struct error *err)
{
	if (!reply->status) {
		error_format(err, 0, "%s", reply->text);
		return VERDICT_RETRY;
	}
	if (reply->status >= 200 && reply->status < 300)
		return VERDICT_ACCEPTED;

	// Pyroscope answers in JSON; a proxy before it may answer in anything.
	CLEANUP(json_object_putp) struct json_object *json = json_tokener_parse(reply->text);
	const char *message =
		json_object_get_string(json_object_object_get(json, "message")) ?: reply->text;

	CLEANUP(buf_deinit) struct buf line = BUF_INIT(MIB);
	quote(message, &line);
	error_format(err, 0, "HTTP %ld%s%s", reply->status, buf_str(&line), advice(reply->status));
	return is_transient(reply->status, message) ? VERDICT_RETRY : VERDICT_REFUSED;
}
