/* Sends an alert as plain-text e-mail. */
#include "daemon/alerts/transfer.h"
#include "daemon/config/datetime.h"
#include "proto/amount.h"

/* An encoded word has at most 75 characters, of whole ones of UTF-8 (RFC 2047). */
enum { SUBJECT_CHARACTERS_MAX = 160, WORD_BYTES_MAX = 39 };

static char *subject_of(const Slotgate__Alert *alert)
{
    long length = g_utf8_strlen(alert->summary, -1);
    g_autofree char *start =
        g_utf8_substring(alert->summary, 0, MIN(length, SUBJECT_CHARACTERS_MAX));
    g_autofree char *text =
        g_strconcat("[Slotgate] ", start, length > SUBJECT_CHARACTERS_MAX ? "..." : "", NULL);
    /* A key that looks like an encoded word must not be read as one. */
    if (g_str_is_ascii(text) && !strstr(text, "=?"))
        return g_strconcat("Subject: ", text, NULL);
    GString *header = g_string_new("Subject:");
    for (const char *word = text, *end = text; *word; word = end) {
        while (*end && g_utf8_next_char(end) - word <= WORD_BYTES_MAX)
            end = g_utf8_next_char(end);
        g_autofree char *encoded = g_base64_encode((const guchar *)word, end - word);
        g_string_append_printf(header, "%s =?UTF-8?B?%s?=", word == text ? "" : "\r\n", encoded);
    }
    return g_string_free(header, FALSE);
}

/* The daemon stays in the C locale, whose names are those of RFC 5322. */
static char *date_of(const Slotgate__Alert *alert)
{
    g_autoptr(GDateTime) raised = g_date_time_new_from_unix_utc((gint64)alert->raised_at);
    return g_date_time_format(raised, "Date: %a, %d %b %Y %T +0000");
}

static struct curl_slist *headers_for(const struct transfer *transfer, const char *from)
{
    char *lines[] = {
        date_of(transfer->alert),
        g_strdup_printf("From: Slotgate <%s>", from),
        g_strdup_printf("To: <%s>", transfer->address),
        subject_of(transfer->alert),
        g_strdup_printf("Message-ID: <%s%s>", transfer->alert->id, strchr(from, '@')),
        g_strdup("Auto-Submitted: auto-generated"),
    };
    struct curl_slist *headers = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(lines); i++) {
        headers = curl_slist_append(headers, lines[i]);
        g_free(lines[i]);
    }
    return headers;
}

static void write_amount(GString *text, const char *label, const Slotgate__Amount *amount,
                         const char *unit)
{
    char dollars[AMOUNT_TEXT_MAX];
    if (amount->value_case == SLOTGATE__AMOUNT__VALUE_NANODOLLARS)
        g_string_append_printf(text, "%-12s$%s\n", label,
                               amount_format_dollars(amount->count, dollars));
    else
        g_string_append_printf(text, "%-12s%" G_GUINT64_FORMAT " %s\n", label, amount->count, unit);
}

static void write_time_left(GString *text, const Slotgate__Alert *alert, const struct zone *zone)
{
    const Slotgate__AlertQuota *quota = alert->quota;
    char length[AMOUNT_TEXT_MAX], moment[DATETIME_TEXT_MAX];
    double left = MAX(quota->runs_out_at - alert->raised_at, 1);
    uint64_t step = left >= 3 * SECONDS_PER_DAY    ? SECONDS_PER_DAY
                    : left >= 3 * SECONDS_PER_HOUR ? SECONDS_PER_HOUR
                    : left >= 180                  ? 60
                                                   : 1;
    if (quota->runs_out_at)
        g_string_append_printf(
            text, "Time left:  about %s, until %s\n",
            amount_format_duration((uint64_t)(left / (double)step + 0.5) * step * NS_PER_SECOND,
                                   length),
            datetime_format((int64_t)quota->runs_out_at, zone, moment));
    else
        g_string_append_printf(text, "Time left:  %s\n",
                               !quota->remaining->count ? "none"
                               : quota->lasts           ? "it should last until the reset"
                                                        : "not known yet");
}

static void write_quota(GString *text, const Slotgate__Alert *alert, const struct zone *zone)
{
    const Slotgate__AlertQuota *quota = alert->quota;
    char moment[DATETIME_TEXT_MAX];
    write_amount(text, "Limit:", quota->limit, quota->unit);
    write_amount(text, "Used:", quota->used, quota->unit);
    write_amount(text, "Remaining:", quota->remaining, quota->unit);
    write_time_left(text, alert, zone);
    g_string_append_printf(
        text, "Next reset: %s\n",
        quota->resets_at ? datetime_format((int64_t)quota->resets_at, zone, moment) : "never");
}

static char *body_of(const Slotgate__Alert *alert, const struct zone *zone)
{
    char moment[DATETIME_TEXT_MAX];
    GString *text = g_string_new(alert->summary);
    g_string_append(text, ".\n\n");
    if (alert->quota)
        write_quota(text, alert, zone);
    for (size_t i = 0; i < alert->n_figures; i++) {
        g_autofree char *name = g_strdelimit(g_strdup(alert->figures[i]->name), "_", ' ');
        *name = g_ascii_toupper(*name);
        g_string_append_printf(text, "%s: %.12g\n", name, alert->figures[i]->value);
    }
    g_string_append_printf(text, "Raised:     %s (%s)\n\nWhat to do: %s\n",
                           datetime_format((int64_t)alert->raised_at, zone, moment),
                           alert->severity, alert->advice);
    if (*alert->link)
        g_string_append_printf(text, "\n%s\n", alert->link);
    g_string_replace(text, "\n", "\r\n", 0);
    return g_string_free(text, FALSE);
}

static curl_mime *content_of(const struct transfer *transfer)
{
    g_autofree char *body = body_of(transfer->alert, transfer->config->zone->table);
    curl_mime *content = curl_mime_init(transfer->curl);
    curl_mimepart *part = curl_mime_addpart(content);
    curl_mime_data(part, body, CURL_ZERO_TERMINATED);
    curl_mime_type(part, "text/plain; charset=utf-8");
    curl_mime_encoder(part, "quoted-printable");
    return content;
}

static void aim_at_server(CURL *curl, const struct config_smtp *smtp)
{
    curl_easy_setopt(curl, CURLOPT_URL, smtp->url);
    curl_easy_setopt(curl, CURLOPT_USE_SSL, (long)(smtp->needs_tls ? CURLUSESSL_ALL : 0));
    curl_easy_setopt(curl, CURLOPT_USERNAME, smtp->user);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, smtp->password);
    if (smtp->ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, smtp->ca_file);
    /* A proxy from the environment would carry mail for loopback off the host, in the clear. */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    /* Otherwise the QUIT is left for the daemon's exit, where a silent server would hold it up. */
    curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(curl, CURLOPT_SERVER_RESPONSE_TIMEOUT, (long)TRANSFER_SECONDS);
}

/* 450 to 452 and 550 to 553 are about a mailbox or a message (RFC 5321), the rest the server. Only
 * a contact is refused for good: a relay that wants a login says 55x too, and the operator can mend
 * that. An operator's queue has one recipient, so all of it waits. */
static enum transfer_result judge_failure(const struct transfer *transfer, bool to_contact)
{
    long reply = 0;
    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &reply);
    bool of_recipient = g_str_has_prefix(transfer->error, "RCPT failed");
    if (of_recipient && to_contact)
        return g_str_has_prefix(transfer->error, "RCPT failed: 55") ? TRANSFER_REFUSED
                                                                    : TRANSFER_DEFERRED;
    if (of_recipient || g_str_has_prefix(transfer->error, "MAIL failed"))
        return TRANSFER_UNREACHABLE;
    return reply / 10 == 45 || reply / 10 == 55 ? TRANSFER_DEFERRED : TRANSFER_UNREACHABLE;
}

enum transfer_result mail_send(struct transfer *transfer, bool to_contact)
{
    CURL *curl = transfer->curl;
    const struct config_smtp *smtp = &transfer->config->notify.smtp;
    g_autofree char *from =
        smtp->from ? g_strdup(smtp->from) : g_strconcat("slotgate@", g_get_host_name(), NULL);
    struct curl_slist *recipients = curl_slist_append(NULL, transfer->address);
    struct curl_slist *headers = headers_for(transfer, from);
    curl_mime *content = content_of(transfer);
    aim_at_server(curl, smtp);
    curl_easy_setopt(curl, CURLOPT_MAIL_FROM, from);
    curl_easy_setopt(curl, CURLOPT_MAIL_RCPT, recipients);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_MIMEPOST, content);
    enum transfer_result result =
        transfer_perform(transfer) ? judge_failure(transfer, to_contact) : TRANSFER_DONE;
    curl_mime_free(content);
    curl_slist_free_all(headers);
    curl_slist_free_all(recipients);
    return result;
}
