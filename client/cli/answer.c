/* Asks the daemon, and holds and prints its answer as JSON. */
#include "client/cli/answer.h"

#include <stdlib.h>

enum { DEPTH_IN_A_ROW = 4 }; /* of admin_json_build's open values: its root, answer, list and row */

struct reception {
    json_t *open;
    const struct row_taker *taker;
};

char *answer_format(const json_t *answer, bool on_one_line)
{
    return json_dumps(answer, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) |
                                  (on_one_line ? 0 : JSON_INDENT(2)));
}

/* In one write: json_dumpf makes one for each token. */
void answer_write(FILE *stream, const json_t *answer, bool on_one_line)
{
    char *text = answer_format(answer, on_one_line);
    fputs(text ? text : "", stream);
    free(text);
}

void answer_print(const json_t *answer, bool on_one_line)
{
    answer_write(stdout, answer, on_one_line);
}

static int receive(void *context, const slotgate_value *value)
{
    const struct reception *reception = context;
    json_t *open = reception->open;
    if (reception->taker && value->type == SLOTGATE_VALUE_END &&
        json_array_size(open) == DEPTH_IN_A_ROW) {
        json_t *list = json_array_get(open, 2);
        if (list == json_object_get(json_array_get(open, 1), reception->taker->list)) {
            reception->taker->take(reception->taker->context, json_array_get(list, 0));
            json_array_clear(list);
        }
    }
    return admin_json_build(open, value);
}

int answer_fetch_rows(const char *socket_path, uint32_t timeout_ms, const char *call,
                      const slotgate_argument *arguments, size_t count,
                      const struct row_taker *taker, json_t **answer)
{
    json_auto_t *open = json_pack("[[]]");
    slotgate_admin *admin;
    int result = slotgate_admin_open(socket_path, timeout_ms, &admin);
    if (result == 0)
        result = slotgate_admin_call(admin, call, arguments, count, receive,
                                     &(struct reception){open, taker});
    slotgate_admin_close(admin);
    *answer = result ? NULL : json_incref(json_array_get(json_array_get(open, 0), 0));
    return result;
}

int answer_fetch(const char *socket_path, uint32_t timeout_ms, const char *call,
                 const slotgate_argument *arguments, size_t count, json_t **answer)
{
    return answer_fetch_rows(socket_path, timeout_ms, call, arguments, count, NULL, answer);
}
