/* Reads where the HTTP server listens. Names are not resolved, so a load never waits on DNS. */
#include <arpa/inet.h>
#include <string.h>

#include "daemon/config/sections.h"

static const char default_listen[] = "127.0.0.1:9477";

static bool set_address(struct config_http *http, char *host, uint16_t port)
{
    memset(&http->address, 0, sizeof http->address);
    if (*host == '[' && g_str_has_suffix(host, "]")) {
        host[strlen(host) - 1] = '\0';
        http->address.ipv6.sin6_family = AF_INET6;
        http->address.ipv6.sin6_port = htons(port);
        http->address_size = sizeof http->address.ipv6;
        return inet_pton(AF_INET6, host + 1, &http->address.ipv6.sin6_addr) == 1;
    }
    bool loopback = !*host || g_ascii_strcasecmp(host, "localhost") == 0;
    http->address.ipv4.sin_family = AF_INET;
    http->address.ipv4.sin_port = htons(port);
    http->address_size = sizeof http->address.ipv4;
    return inet_pton(AF_INET, loopback ? "127.0.0.1" : host, &http->address.ipv4.sin_addr) == 1;
}

static bool parse_listen(struct config_http *http, GError **error)
{
    const char *text = http->listen, *colon = strrchr(text, ':');
    bool on;
    http->enabled = !setting_parse_switch(text, &on, NULL) || on;
    if (!http->enabled)
        return true;
    g_autofree char *host = g_strndup(text, colon ? (size_t)(colon - text) : 0);
    guint64 port;
    if (g_ascii_string_to_unsigned(colon ? colon + 1 : text, 10, 0, UINT16_MAX, &port, NULL) &&
        set_address(http, host, (uint16_t)port))
        return true;
    return setting_check(
        text, "is not an address and a port; write \"127.0.0.1:9477\", \"[::1]:9477\" or \"off\"",
        error);
}

static bool read_listen(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    struct config_http *http = field;
    return reader_name(reader, node, &http->listen, error) && parse_listen(http, error);
}

bool section_http(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    static const struct setting settings[] = {{"listen", .read = read_listen}, {0}};
    return reader_group(reader, node, settings, field, error);
}

void section_http_default(struct config_http *http)
{
    http->listen = default_listen;
    parse_listen(http, NULL);
}
