/* Reads `cluster`. No error here quotes the URL or a password. */
#include <string.h>
#include <sys/un.h>

#include "daemon/config/sections.h"
#include "proto/amount.h"

#define LAPSE_MIN_NS (5 * NS_PER_SECOND)
#define LAPSE_MAX_NS (UINT64_C(7) * SECONDS_PER_DAY * NS_PER_SECOND)
#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-"

enum { REDIS_PORT = 6379, SENTINEL_PORT = 26379, NAME_MAX_BYTES = 63 };

static const char *keep(struct reader *reader, const char *text)
{
    return text && *text ? g_string_chunk_insert(reader->store->texts, text) : NULL;
}

static bool is_made_of(const char *text, const char *characters)
{
    return text && *text && !text[strspn(text, characters)];
}

/* --- The server --- */

static bool take_host(struct reader *reader, GUri *url, uint16_t usual_port,
                      struct config_server *server)
{
    int port = g_uri_get_port(url);
    server->host = keep(reader, g_uri_get_host(url));
    server->port = port < 0 ? usual_port : (uint16_t)port;
    return server->port && is_made_of(server->host, NAME_CHARACTERS ":%");
}

static bool take_database(const char *digits, uint32_t *database)
{
    guint64 number;
    if (!g_ascii_string_to_unsigned(digits, 10, 0, INT32_MAX, &number, NULL))
        return false;
    *database = (uint32_t)number;
    return true;
}

static bool take_query(GUri *url, uint32_t *database)
{
    const char *query = g_uri_get_query(url);
    return !query || (g_str_has_prefix(query, "db=") && take_database(query + 3, database));
}

static bool take_tcp_url(struct reader *reader, GUri *url, struct config_cluster *cluster)
{
    const char *path = g_uri_get_path(url);
    return take_host(reader, url, REDIS_PORT, &cluster->redis) &&
           (strlen(path) <= 1
                ? take_query(url, &cluster->database)
                : !g_uri_get_query(url) && take_database(path + 1, &cluster->database));
}

static bool take_unix_url(struct reader *reader, GUri *url, struct config_cluster *cluster)
{
    const char *path = g_uri_get_path(url);
    cluster->redis.host = keep(reader, path);
    return !keep(reader, g_uri_get_host(url)) && *path == '/' &&
           strlen(path) < sizeof((struct sockaddr_un){0}).sun_path &&
           take_query(url, &cluster->database);
}

static bool read_url(struct reader *reader, const config_setting_t *node, void *field,
                     GError **error)
{
    struct config_cluster *cluster = field;
    const char *text = reader_value(node, error);
    if (!text)
        return false;
    g_autoptr(GUri) url = g_uri_parse(text, G_URI_FLAGS_HAS_PASSWORD, NULL);
    const char *scheme = url && !g_uri_get_fragment(url) ? g_uri_get_scheme(url) : "";
    if (g_str_equal(scheme, "rediss") || g_str_equal(scheme, "valkeys"))
        return config_fail(error, "TLS is not built in; run a tunnel such as stunnel on this host, "
                                  "and name its end, as in \"redis://127.0.0.1:6380\"");
    bool is_tcp = g_str_equal(scheme, "redis") || g_str_equal(scheme, "valkey");
    if (is_tcp ? !take_tcp_url(reader, url, cluster)
               : !g_str_equal(scheme, "unix") || !take_unix_url(reader, url, cluster))
        return config_fail(error,
                           "expected \"redis://[[user]:password@]host[:port][/database]\" or "
                           "\"unix:///path[?db=database]\"; a password with any of @ / ? # %% "
                           "in it goes in password or password_file");
    cluster->login.user = keep(reader, g_uri_get_user(url));
    cluster->login.password = keep(reader, g_uri_get_password(url));
    return true;
}

static bool read_sentinel(struct reader *reader, const config_setting_t *node, void *field,
                          GError **error)
{
    const char *text = reader_value(node, error);
    if (!text)
        return false;
    g_autofree char *whole = g_strconcat("redis://", text, NULL);
    g_autoptr(GUri) url = strpbrk(text, "@/?#") ? NULL : g_uri_parse(whole, G_URI_FLAGS_NONE, NULL);
    return (url && take_host(reader, url, SENTINEL_PORT, field)) ||
           config_fail(error, "expected a host and a port, as in \"10.0.0.1:26379\"");
}

bool config_server_equal(const struct config_server *a, const struct config_server *b)
{
    return g_strcmp0(a->host, b->host) == 0 && a->port == b->port;
}

static gboolean are_same_server(const void *a, const void *b)
{
    return config_server_equal(a, b);
}

static bool read_sentinels(struct reader *reader, const config_setting_t *node, void *field,
                           GError **error)
{
    static const struct reader_list list = {.item_size = sizeof(struct config_server),
                                            .read_item = read_sentinel,
                                            .hash = reader_hash_named,
                                            .equal = are_same_server,
                                            .what = "Sentinel",
                                            .most = SENTINELS_MAX};
    struct config_cluster *cluster = field;
    size_t count;
    if (cluster->redis.host)
        return config_fail(error, "redis is set too; the Sentinels say where it is, so drop that");
    const struct config_server *servers = reader_list(reader, node, &list, &count, error);
    if (!servers)
        return false;
    if (!count)
        return config_fail(error, "the list is empty; name every Sentinel");
    memcpy(cluster->sentinels, servers, count * sizeof *servers);
    cluster->sentinel_count = count;
    return true;
}

static bool parse_database(const char *text, void *field, GError **error)
{
    struct config_cluster *cluster = field;
    if (cluster->database)
        return config_fail(error, "the URL names a database too; keep one");
    return take_database(text, &cluster->database) ||
           setting_check(text, "is not a database's number, such as 0", error);
}

/* --- Logins --- */

static bool is_unset(const void *field, GError **error)
{
    return !*(const char *const *)field ||
           config_fail(error, "the URL or another setting gives it too; keep one");
}

static bool read_login_part(struct reader *reader, const config_setting_t *node, void *field,
                            GError **error)
{
    return is_unset(field, error) && reader_text(reader, node, SECRET_MAX, field, error);
}

static bool read_password_file(struct reader *reader, const config_setting_t *node, void *field,
                               GError **error)
{
    return is_unset(field, error) && reader_secret_file(reader, node, field, error) &&
           setting_check_size(*(const char **)field, SECRET_MAX, error);
}

/* --- Names and lending --- */

static bool read_name(struct reader *reader, const config_setting_t *node, void *field,
                      GError **error)
{
    const char **name = field;
    return reader_text(reader, node, NAME_MAX_BYTES, name, error) &&
           (is_made_of(*name, NAME_CHARACTERS) ||
            setting_check(*name, "is not a name of ASCII letters, digits, '.', '_' and '-'",
                          error));
}

static bool parse_reserve(const char *text, void *field, GError **error)
{
    return setting_parse_percent(text, field, error) &&
           (*(uint32_t *)field <= PER_MILLION / 2 ||
            setting_check(text, "would leave too little to lend; write at most 50%", error));
}

static bool parse_lapse(const char *text, void *field, GError **error)
{
    const uint64_t *lapse_ns = field;
    const char *problem = amount_parse_duration(text, field);
    if (!problem && (*lapse_ns < LAPSE_MIN_NS || *lapse_ns > LAPSE_MAX_NS))
        problem = "is out of range; write from 5s to 7d";
    return setting_check(text, problem, error);
}

static bool check_whole(const struct config_cluster *cluster, GError **error)
{
    const struct config_login *sentinel = &cluster->sentinel_login;
    if (!cluster->redis.host && !cluster->sentinel_count)
        return config_fail(error,
                           "add redis = \"redis://HOST:6379\"; or else sentinels and master");
    if (cluster->sentinel_count && !cluster->master)
        return config_fail(error,
                           "add master = \"...\"; the name in the Sentinels' `monitor` line");
    if (!cluster->sentinel_count && (cluster->master || sentinel->user || sentinel->password))
        return config_fail(error, "master and the sentinel_ settings go with sentinels, not redis");
    if (cluster->login.user && !cluster->login.password)
        return config_fail(error, "the user has no password; add password_file, or for a password "
                                  "alone write \"redis://:password@host\", with the colon");
    return !sentinel->user || sentinel->password ||
           config_fail(error, "sentinel_user has no password; add sentinel_password_file");
}

#define FIELD(member) .offset = offsetof(struct config_cluster, member)

bool section_cluster(struct reader *reader, const config_setting_t *node, void *field,
                     GError **error)
{
    static const struct setting settings[] = {
        {"redis", .read = read_url},
        {"sentinels", .read = read_sentinels},
        {"master", FIELD(master), .read = reader_short_name},
        {"database", .parse = parse_database},
        {"user", FIELD(login.user), .read = read_login_part},
        {"password", FIELD(login.password), .read = read_login_part},
        {"password_file", FIELD(login.password), .read = read_password_file},
        {"sentinel_user", FIELD(sentinel_login.user), .read = read_login_part},
        {"sentinel_password", FIELD(sentinel_login.password), .read = read_login_part},
        {"sentinel_password_file", FIELD(sentinel_login.password), .read = read_password_file},
        {"name", FIELD(name), .read = read_name},
        {"host", FIELD(host), .read = read_name},
        {"reserve", FIELD(reserve_per_million), .parse = parse_reserve},
        {"overdraft", FIELD(overdraft_per_million), .parse = setting_parse_percent},
        {"seats_lapse", FIELD(seats_lapse_ns), .parse = parse_lapse},
        {0},
    };
    struct config_cluster *cluster = field;
    *cluster = (struct config_cluster){
        .enabled = true,
        .name = "default",
        .host = reader_keep(reader, g_strndup(g_get_host_name(), NAME_MAX_BYTES)),
        .reserve_per_million = 3 * PER_MILLION / 100,
        .seats_lapse_ns = 600 * NS_PER_SECOND,
    };
    return reader_group(reader, node, settings, cluster, error) && check_whole(cluster, error);
}

/* --- Comparing and copying --- */

static const size_t text_offsets[] = {
    offsetof(struct config_cluster, name),
    offsetof(struct config_cluster, host),
    offsetof(struct config_cluster, redis.host),
    offsetof(struct config_cluster, master),
    offsetof(struct config_cluster, login.user),
    offsetof(struct config_cluster, login.password),
    offsetof(struct config_cluster, sentinel_login.user),
    offsetof(struct config_cluster, sentinel_login.password),
};

bool config_cluster_equal(const struct config_cluster *a, const struct config_cluster *b)
{
    bool same = a->redis.port == b->redis.port && a->database == b->database &&
                a->reserve_per_million == b->reserve_per_million &&
                a->overdraft_per_million == b->overdraft_per_million &&
                a->seats_lapse_ns == b->seats_lapse_ns;
    for (size_t i = 0; i < G_N_ELEMENTS(text_offsets); i++)
        same &= g_strcmp0(G_STRUCT_MEMBER(const char *, a, text_offsets[i]),
                          G_STRUCT_MEMBER(const char *, b, text_offsets[i])) == 0;
    for (size_t i = 0; i < SENTINELS_MAX; i++)
        same &= config_server_equal(&a->sentinels[i], &b->sentinels[i]);
    return same;
}

struct config_cluster config_cluster_copy(const struct config_cluster *cluster, GStringChunk *texts)
{
    struct config_cluster copy = *cluster;
    for (size_t i = 0; i < G_N_ELEMENTS(text_offsets); i++) {
        const char **text = G_STRUCT_MEMBER_P(&copy, text_offsets[i]);
        *text = *text ? g_string_chunk_insert(texts, *text) : NULL;
    }
    for (size_t i = 0; i < copy.sentinel_count; i++)
        copy.sentinels[i].host = g_string_chunk_insert(texts, copy.sentinels[i].host);
    return copy;
}
