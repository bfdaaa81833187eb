/* Asks the daemon, and holds and prints its answer as JSON. */
#include "client/cli/answer.h"

void answer_print(const json_t *answer, bool on_one_line)
{
    json_dumpf(answer, stdout,
               JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) | (on_one_line ? 0 : JSON_INDENT(2)));
}

int answer_fetch(const char *socket_path, uint32_t timeout_ms, const char *call,
                 const slotgate_argument *arguments, size_t count, json_t **answer)
{
    json_auto_t *open = json_pack("[[]]");
    slotgate_admin *admin;
    int result = slotgate_admin_open(socket_path, timeout_ms, &admin);
    if (result == 0)
        result = slotgate_admin_call(admin, call, arguments, count, admin_json_build, open);
    slotgate_admin_close(admin);
    *answer = result ? NULL : json_incref(json_array_get(json_array_get(open, 0), 0));
    return result;
}
