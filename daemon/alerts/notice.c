/* Puts an alert into words and into the protocol's message. */
#include "daemon/alerts/notice.h"

#include <math.h>

#include "daemon/tiers.h"
#include "proto/amount.h"

static struct notice *notice_new(int tier, const void *name, size_t name_size, size_t message_size)
{
    struct notice *notice = g_rc_box_alloc(sizeof *notice + name_size + message_size);
    *notice = (struct notice){tier, name_size, message_size, notice->name + name_size};
    if (name_size)
        memcpy(notice->name, name, name_size);
    return notice;
}

struct notice *notice_read(sqlite3_stmt *row)
{
    const void *name = sqlite3_column_blob(row, 1);
    struct notice *notice = notice_new(sqlite3_column_int(row, 0), name,
                                       sqlite3_column_bytes(row, 1), sqlite3_column_bytes(row, 2));
    database_copy(row, 2, notice->name + notice->name_size, notice->message_size);
    return notice;
}

struct notice *notice_ref(struct notice *notice)
{
    return g_rc_box_acquire(notice);
}

void notice_unref(void *notice)
{
    g_rc_box_release(notice);
}

bool notice_names(const struct notice *notice, const struct key *key)
{
    return notice->tier == key->tier && notice->name_size == key->name.size &&
           memcmp(notice->name, key->name.bytes, key->name.size) == 0;
}

/* Format characters can reorder a line, and the two separators can break it. */
static bool disturbs_a_line(gunichar character)
{
    GUnicodeType type = g_unichar_type(character);
    return type == G_UNICODE_CONTROL || type == G_UNICODE_FORMAT ||
           type == G_UNICODE_LINE_SEPARATOR || type == G_UNICODE_PARAGRAPH_SEPARATOR;
}

/* Appends any bytes as one line of UTF-8, with \xNN for what could not be part of one. */
static void append_text(GString *text, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        const char *next = (const char *)bytes + done;
        gunichar character = *next ? g_utf8_get_char_validated(next, (gssize)(size - done)) : 0;
        bool plain = g_unichar_validate(character) && !disturbs_a_line(character);
        if (plain)
            g_string_append_unichar(text, character);
        else
            g_string_append_printf(text, "\\x%02x", (unsigned char)*next);
        done += plain ? (size_t)g_unichar_to_utf8(character, NULL) : 1;
    }
}

static void append_key(GString *text, const struct key *key, const char *label)
{
    char shown[KEY_SHOWN_MAX];
    size_t size = key_show(key->tier, &key->name, shown);
    if (key->tier == TIER_GLOBAL) {
        g_string_append(text, "All traffic");
    } else {
        g_string_append_printf(text, "%s ", tier_name(key->tier));
        append_text(text, *label ? label : shown, *label ? strlen(label) : size);
    }
    if (key->per_model) {
        g_string_append(text, " on ");
        append_text(text, key->model.bytes, key->model.size);
    }
    g_string_append_c(text, ' ');
}

char *notice_summarise(const struct alert *alert, const char *label)
{
    GString *text = g_string_new("");
    if (alert->key)
        append_key(text, alert->key, label);
    append_text(text, alert->summary, strlen(alert->summary));
    return g_string_free(text, FALSE);
}

char *notice_name_quota(const struct limit_state *quota)
{
    const struct policy_limit *limit = quota->limit;
    char amount[AMOUNT_TEXT_MAX];
    GString *text = g_string_new(limit->flags & LIMIT_SHADOW ? "shadow quota " : "quota ");
    if (*limit->name)
        g_string_append_printf(text, "\"%s\" ", limit->name);
    g_string_append_printf(
        text, "of %s",
        amount_format_quota(quota->own.limit, limit->unit, shape_period(limit->shape), amount));
    return g_string_free(text, FALSE);
}

static char *fill_link(const char *pattern, const Slotgate__Alert *message)
{
    GString *link = g_string_new("");
    g_autofree char *key = message->key.len
                               ? g_uri_escape_bytes(message->key.data, message->key.len, NULL)
                               : g_strdup("");
    append_text(link, pattern, pattern ? strlen(pattern) : 0);
    g_string_replace(link, "{tier}", message->tier, 0);
    g_string_replace(link, "{key}", key, 0);
    return g_string_free(link, FALSE);
}

/* The parts of a message, which point to one another. */
struct parts {
    Slotgate__Alert alert;
    Slotgate__AlertQuota quota;
    Slotgate__Amount amounts[3];
    Slotgate__Figure figures[ALERT_FIGURES_MAX], *figure_list[ALERT_FIGURES_MAX];
    char key[KEY_SHOWN_MAX];
};

static Slotgate__Amount *fill_amount(Slotgate__Amount *amount, enum unit unit, uint64_t value)
{
    slotgate__amount__init(amount);
    amount->value_case =
        unit == UNIT_MONEY ? SLOTGATE__AMOUNT__VALUE_NANODOLLARS : SLOTGATE__AMOUNT__VALUE_COUNT;
    amount->count = value;
    return amount;
}

static void fill_quota(struct parts *parts, const struct alert *alert)
{
    const struct limit_state *state = alert->quota;
    const struct policy_limit *limit = state->limit;
    Slotgate__AlertQuota *quota = parts->alert.quota = &parts->quota;
    slotgate__alert_quota__init(quota);
    quota->name = (char *)limit->name;
    quota->unit = (char *)unit_names[limit->unit];
    quota->period = (char *)period_names[shape_period(limit->shape)];
    quota->limit = fill_amount(&parts->amounts[0], limit->unit, state->own.limit);
    quota->used = fill_amount(&parts->amounts[1], limit->unit, state->own.used);
    quota->remaining = fill_amount(&parts->amounts[2], limit->unit, state->own.remaining);
    quota->runs_out_at = round(alert->runs_out_at);
    quota->lasts = alert->lasts;
    quota->resets_at = round(state->resets_at);
    quota->shadow = (limit->flags & LIMIT_SHADOW) != 0;
}

static void fill_key(struct parts *parts, const struct key *key, const char *label)
{
    Slotgate__Alert *message = &parts->alert;
    message->tier = (char *)tier_name(key->tier);
    if (key->tier != TIER_GLOBAL) {
        message->has_key_case = SLOTGATE__ALERT__HAS_KEY_KEY;
        message->key = (ProtobufCBinaryData){key_show(key->tier, &key->name, parts->key),
                                             (uint8_t *)parts->key};
    }
    message->name = (ProtobufCBinaryData){strlen(label), (uint8_t *)label};
    if (key->per_model)
        message->model = (ProtobufCBinaryData){key->model.size, (uint8_t *)key->model.bytes};
}

/* JSON has no way to write a figure that is not finite. */
static void fill_figures(struct parts *parts, const struct alert_figure *given)
{
    parts->alert.figures = parts->figure_list;
    for (size_t i = 0; i < ALERT_FIGURES_MAX && given[i].name; i++) {
        slotgate__figure__init(&parts->figures[i]);
        parts->figures[i].name = (char *)given[i].name;
        parts->figures[i].value = given[i].value;
        if (isfinite(given[i].value))
            parts->figure_list[parts->alert.n_figures++] = &parts->figures[i];
    }
}

static struct notice *pack(const struct key *key, const Slotgate__Alert *message)
{
    size_t size = slotgate__alert__get_packed_size(message);
    struct notice *notice = key ? notice_new(key->tier, key->name.bytes, key->name.size, size)
                                : notice_new(TABLE_COUNT, NULL, 0, size);
    slotgate__alert__pack(message, notice->name + notice->name_size);
    return notice;
}

struct notice *notice_compose(const struct alert *alert, const struct wording *wording)
{
    struct parts parts = {.alert = SLOTGATE__ALERT__INIT};
    Slotgate__Alert *message = &parts.alert;
    const struct key *key = alert->key;
    if (key)
        fill_key(&parts, key, wording->label);
    if (alert->quota)
        fill_quota(&parts, alert);
    fill_figures(&parts, alert->figures);
    g_autofree char *summary = notice_summarise(alert, wording->label);
    g_autofree char *link = fill_link(wording->link, message);
    message->alert = wording->number;
    message->id = (char *)wording->id;
    message->raised_at = round(wording->raised_at * 1000) / 1000;
    message->kind = (char *)alert_kinds[alert->kind].name;
    message->severity = (char *)alert_severity_names[alert->severity];
    message->summary = summary;
    message->advice = (char *)wording->advice;
    message->link = link;
    message->host = (char *)wording->host;
    return pack(key, message);
}

struct notice *notice_renumber(const struct key *key, const uint8_t *message, size_t size,
                               uint64_t number)
{
    Slotgate__Alert *alert = slotgate__alert__unpack(NULL, size, message);
    if (!alert)
        return NULL;
    alert->alert = number;
    struct notice *notice = pack(key, alert);
    slotgate__alert__free_unpacked(alert, NULL);
    return notice;
}
