/* Answers / and /console/. The files hold no data, so they need no secret. */
#include "daemon/http/console.h"

#include <microhttpd.h>

#include "daemon/rules/rules.h"

#define CONSOLE_PREFIX "/console/"

/* Trusted types make the browser itself refuse to take any text as markup. */
static const char content_policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

static const struct {
    const char *ending, *type;
} content_types[] = {
    {".html", "text/html; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

static void answer_file(const struct http_request *request, struct http_reply *reply, void *rules)
{
    struct config *config = rules_hold_config(rules);
    bool on = config->admin_secret;
    config_unref(config);
    const char *name = http_path(request) + strlen(CONSOLE_PREFIX);
    const struct console_file *file = console_files;
    while (file->name && !g_str_equal(file->name, *name ? name : "index.html"))
        file++;
    if (!on || !file->name) {
        reply->status = MHD_HTTP_NOT_FOUND;
        g_string_assign(reply->body,
                        on ? "Not Found\n" : "The console is off; set http.admin_secret_file.\n");
        return;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(content_types); i++)
        if (g_str_has_suffix(file->name, content_types[i].ending))
            reply->content_type = content_types[i].type;
    http_add_header(reply, "Content-Security-Policy", content_policy);
    http_add_header(reply, "Referrer-Policy", "no-referrer");
    g_string_append_len(reply->body, (const char *)file->bytes, (gssize)file->size);
}

/* Relative, so that it also works under a proxy's prefix. */
static void answer_root(G_GNUC_UNUSED const struct http_request *request, struct http_reply *reply,
                        G_GNUC_UNUSED void *rules)
{
    reply->status = MHD_HTTP_FOUND;
    http_add_header(reply, "Location", "console/");
}

const struct http_route console_routes[] = {
    {"GET", "/", answer_root},
    {"GET", "/console", answer_root},
    {"GET", CONSOLE_PREFIX "*", answer_file},
    {0},
};
