/* Tells a token's name or hash from its text, for the calls that take any text as a token. */
#include "client/cli/token.h"

#include "client/cli/answer.h"

int token_is_named(struct invocation *invocation, uint32_t timeout_ms)
{
    const slotgate_argument *token = invocation_find(invocation, "token");
    if (!token || invocation_find(invocation, "literal"))
        return false;
    const slotgate_argument arguments[] = {{"tier", slotgate_string("token")},
                                           {"key", token->value},
                                           {"literal", slotgate_string("true")}};
    json_auto_t *as_given = NULL, *as_text = NULL;
    const char *socket_path = invocation->socket_path;
    int result = answer_fetch(socket_path, timeout_ms, "usage", arguments, 2, &as_given);
    if (result == 0)
        result = answer_fetch(socket_path, timeout_ms, "usage", arguments, 3, &as_text);
    /* A slip in a name goes as a name too, and is refused with the reason. */
    if (result == SLOTGATE_ERROR_INVALID)
        return true;
    if (result)
        return result == SLOTGATE_ERROR_TIMEOUT ? result : false;
    return !json_equal(json_object_get(as_given, "key"), json_object_get(as_text, "key"));
}
