/* Finds a token that the file or the admin has named, without its text. */
#pragma once

#include "daemon/policy/compile.h"

enum { TOKEN_PREFIX_DIGITS_MIN = 6 };

enum token_match { TOKEN_UNKNOWN, TOKEN_FOUND, TOKEN_AMBIGUOUS };

/* `text` is a label or, failing that, the first hex digits of a SHA-256. The key's tag is 0 unless
 * the file or an admin gave the token's text. Only TOKEN_AMBIGUOUS sets `error`, which does not
 * quote `text`. */
enum token_match token_find(const struct config *config, const struct overrides *overrides,
                            const struct key_secret *secret, const char *text, size_t size,
                            struct key *key, GError **error);
