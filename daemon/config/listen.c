/* Reads the HTTP listeners' settings. Names are not resolved, so a load never waits on DNS. */
#include <arpa/inet.h>
#include <string.h>

#include "client/slotgate.h"
#include "daemon/config/sections.h"

enum { SECRET_MIN = 24, PROXIES_MAX = 10000 };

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

/* --- The admin secret. No message quotes it. --- */

static bool keep_secret(struct reader *reader, const char *text, const char **secret,
                        GError **error)
{
    size_t size = 0;
    while (g_ascii_isgraph(text[size]) && text[size] != ',')
        size++;
    if (*secret)
        return config_fail(error, "admin_secret is set too; keep one");
    if (text[size] || size < SECRET_MIN || size > SECRET_MAX)
        return config_fail(
            error,
            "the secret must be %d to %d ASCII characters with no spaces or commas; make one "
            "with: openssl rand -hex 32",
            SECRET_MIN, SECRET_MAX);
    *secret = g_string_chunk_insert(reader->store->texts, text);
    return true;
}

static bool read_secret(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    const char *text = reader_value(node, error);
    return text && keep_secret(reader, text, field, error);
}

static bool read_secret_file(struct reader *reader, const config_setting_t *node, void *field,
                             GError **error)
{
    const char *text;
    return reader_secret_file(reader, node, &text, error) &&
           keep_secret(reader, text, field, error);
}

bool section_http(struct reader *reader, const config_setting_t *node, void *field, GError **error)
{
    static const struct setting settings[] = {
        {"listen", offsetof(struct config, http), .read = read_listen},
        {"admin_secret", offsetof(struct config, admin_secret), .read = read_secret},
        {"admin_secret_file", offsetof(struct config, admin_secret), .read = read_secret_file},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

/* --- The check endpoint --- */

static bool read_check_listen(struct reader *reader, const config_setting_t *node, void *field,
                              GError **error)
{
    struct config_http *http = field;
    if (!reader_name(reader, node, &http->listen, error))
        return false;
    if (g_str_has_prefix(http->listen, "unix:"))
        return setting_check(http->listen, "has a prefix; write only the socket's path", error);
    http->enabled = true;
    return strchr(http->listen, '/') ? section_socket(reader, node, &http->unix_path, error)
                                     : parse_listen(http, error);
}

static bool read_proxy(struct reader *reader, const config_setting_t *node, void *field,
                       GError **error)
{
    const char **proxy = field;
    slotgate_proxies *parsed;
    if (!reader_name(reader, node, proxy, error))
        return false;
    slotgate_text text = slotgate_string(*proxy);
    if (slotgate_proxies_new(&text, 1, &parsed) != 0)
        return config_fail(error, "%s", slotgate_last_error());
    slotgate_proxies_free(parsed);
    return true;
}

static bool read_proxies(struct reader *reader, const config_setting_t *node, void *field,
                         GError **error)
{
    static const struct reader_list list = {
        .item_size = sizeof(char *), .read_item = read_proxy, .most = PROXIES_MAX};
    struct config_strings *proxies = field;
    proxies->items = reader_list(reader, node, &list, &proxies->count, error);
    return proxies->items;
}

/* The proxies are required because, with one left out, all its clients count as one address. */
bool section_http_check(struct reader *reader, const config_setting_t *node, void *field,
                        GError **error)
{
    static const struct setting settings[] = {
        {"listen", offsetof(struct config_http_check, listener), .read = read_check_listen,
         .required = true},
        {"trusted_proxies", offsetof(struct config_http_check, trusted_proxies),
         .read = read_proxies, .required = true},
        {0},
    };
    return reader_group(reader, node, settings, field, error);
}

void section_http_default(struct config_http *http)
{
    http->listen = default_listen;
    parse_listen(http, NULL);
}
