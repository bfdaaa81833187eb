/* Matches model names against patterns, without recursion. */
#include "proto/glob.h"

bool glob_matches(const char *pattern, size_t pattern_size, const char *text, size_t text_size)
{
    size_t at = 0, after_star = 0, star_took_until = 0;
    for (size_t next = 0; next < text_size;) {
        if (at < pattern_size && pattern[at] == '*') {
            after_star = ++at;
            star_took_until = next;
            if (at == pattern_size)
                return true;
        } else if (at < pattern_size && (pattern[at] == '?' || pattern[at] == text[next])) {
            at++;
            next++;
        } else if (after_star) {
            at = after_star;
            next = ++star_took_until;
        } else {
            return false;
        }
    }
    while (at < pattern_size && pattern[at] == '*')
        at++;
    return at == pattern_size;
}
