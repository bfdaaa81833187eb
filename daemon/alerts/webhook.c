/* Posts an alert as signed JSON. */
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/admin/json.h"
#include "daemon/alerts/transfer.h"

/* By way of an answer, so that it reads as it does to subscribers. */
static char *body_of(const Slotgate__Alert *alert)
{
    Slotgate__Response response = SLOTGATE__RESPONSE__INIT;
    Slotgate__AlertPage page = SLOTGATE__ALERT_PAGE__INIT;
    Slotgate__Alert *only = (Slotgate__Alert *)alert;
    page.alerts = &only;
    page.n_alerts = 1;
    response.answer_case = SLOTGATE__RESPONSE__ANSWER_ALERTS;
    response.alerts = &page;
    json_auto_t *answer = admin_json_of_response(&response);
    return json_dumps(json_array_get(json_object_get(answer, "alerts"), 0),
                      JSON_COMPACT | JSON_REAL_PRECISION(15));
}

/* Each try is signed anew, so that a receiver can refuse an old timestamp as a replay. */
static struct curl_slist *headers_for(const char *id, const char *body, const char *secret)
{
    int64_t now = g_get_real_time() / G_USEC_PER_SEC;
    g_autofree char *covered = g_strdup_printf("%" G_GINT64_FORMAT ".%s", now, body);
    g_autofree char *digest = g_compute_hmac_for_string(G_CHECKSUM_SHA256, (const guchar *)secret,
                                                        strlen(secret), covered, -1);
    char *lines[] = {
        g_strdup("Content-Type: application/json"),
        g_strdup_printf("Slotgate-Id: %s", id),
        g_strdup_printf("Slotgate-Timestamp: %" G_GINT64_FORMAT, now),
        g_strdup_printf("Slotgate-Signature: sha256=%s", digest),
    };
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(lines); i++) {
        headers = curl_slist_append(headers, lines[i]);
        g_free(lines[i]);
    }
    return headers;
}

enum transfer_result webhook_send(struct transfer *transfer, const char *secret)
{
    CURL *curl = transfer->curl;
    char *body = body_of(transfer->alert);
    if (!body) {
        g_strlcpy(transfer->error, "the alert cannot be written as JSON", CURL_ERROR_SIZE);
        return TRANSFER_REFUSED;
    }
    struct curl_slist *headers = headers_for(transfer->alert->id, body, secret);
    curl_easy_setopt(curl, CURLOPT_URL, transfer->address);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "slotgated/" PACKAGE_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    CURLcode fault = transfer_perform(transfer);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_slist_free_all(headers);
    free(body);

    if (status / 100 == 2)
        return TRANSFER_DONE;
    if (fault)
        return TRANSFER_UNREACHABLE;
    g_snprintf(transfer->error, CURL_ERROR_SIZE, "it answered %ld%s", status,
               status / 100 == 3 ? ", and redirects are not followed" : "");
    /* These are about what was sent. Any other would meet the next alert too. */
    return status == 400 || status == 409 || status == 413 || status == 422 ? TRANSFER_DEFERRED
                                                                            : TRANSFER_UNREACHABLE;
}

char *webhook_host(const char *url)
{
    CURLU *parsed = curl_url();
    char *host = NULL, *port = NULL;
    curl_url_set(parsed, CURLUPART_URL, url, 0);
    curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    curl_url_get(parsed, CURLUPART_PORT, &port, 0);
    char *shown = g_strjoin(":", host, port, NULL);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return shown;
}

char *webhook_own_secret(const char *state_dir, GError **error)
{
    g_autofree char *path = g_build_filename(state_dir, "webhook-secret", NULL), *secret = NULL;
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        return g_file_get_contents(path, &secret, NULL, error) ? g_strdup(g_strchomp(secret))
                                                               : NULL;
    uint8_t bytes[32];
    if (getentropy(bytes, sizeof bytes) != 0) {
        g_set_error(error, G_FILE_ERROR, 0, "cannot get random bytes: %s", g_strerror(errno));
        return NULL;
    }
    secret = g_compute_checksum_for_data(G_CHECKSUM_SHA256, bytes, sizeof bytes);
    return g_file_set_contents_full(path, secret, -1, G_FILE_SET_CONTENTS_CONSISTENT, 0600, error)
               ? g_steal_pointer(&secret)
               : NULL;
}
