/* Tells from INFO, and from errors, whether a server is fit to keep loans. */
#include "daemon/cluster/redis/redis_info.h"

#include <glib.h>
#include <string.h>

char *redis_info_field(const char *info, const char *name)
{
    g_autofree char *label = g_strconcat("\n", name, ":", NULL);
    const char *line = strstr(info, label);
    if (!line)
        return NULL;
    const char *value = line + strlen(label);
    return g_strndup(value, strcspn(value, "\r\n"));
}

static bool is_other_than(const char *info, const char *name, const char *wanted)
{
    g_autofree char *value = redis_info_field(info, name);
    return value && !g_str_equal(value, wanted);
}

const char *redis_info_fault(const char *info)
{
    if (strstr(info, "\n# Sentinel"))
        return "it is a Sentinel; list it in sentinels";
    if (is_other_than(info, "role", "master"))
        return "it is a replica; name the master, or use sentinels";
    if (is_other_than(info, "loading", "0"))
        return "it is still loading its data";
    if (is_other_than(info, "maxmemory", "0") &&
        is_other_than(info, "maxmemory_policy", "noeviction"))
        return "it may evict keys, and an evicted loan would be lent twice; set its "
               "maxmemory-policy to noeviction";
    return NULL;
}

/* Before Redis 7, an error inside a script comes wrapped in another, after a hyphen. */
bool redis_error_is_fatal(const char *error)
{
    static const char *const codes[] = {"-READONLY ", "-LOADING ", "-MASTERDOWN ", "-NOAUTH ",
                                        "-BUSY ",     "-MOVED ",   "-CLUSTERDOWN "};
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (g_str_has_prefix(error, codes[i] + 1) || strstr(error, codes[i]))
            return true;
    return false;
}
