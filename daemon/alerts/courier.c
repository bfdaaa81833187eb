/* Runs trips on a pool of threads, which has one for each receiver that is being sent to. */
#include "daemon/alerts/courier.h"

#include <stdatomic.h>

#include "daemon/lane.h"

enum { GRACE_US = 500000 };

struct courier {
    GThreadPool *threads;
    struct lane *loop;
    _Atomic int64_t cut_off_at_us; /* or 0 */
    GMutex secret_lock;
};

static int check_cut_off(void *context, curl_off_t to_get G_GNUC_UNUSED,
                         curl_off_t got G_GNUC_UNUSED, curl_off_t to_send G_GNUC_UNUSED,
                         curl_off_t sent G_GNUC_UNUSED)
{
    const struct courier *courier = context;
    return courier->cut_off_at_us && g_get_monotonic_time() > courier->cut_off_at_us;
}

static size_t discard(char *bytes G_GNUC_UNUSED, size_t size, size_t count,
                      void *context G_GNUC_UNUSED)
{
    return size * count;
}

/* A handle that is kept keeps its connection. */
static void prepare(struct courier *courier, struct transfer *transfer)
{
    CURL *curl = transfer->curl = transfer->curl ? transfer->curl : curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)TRANSFER_CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TRANSFER_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->error);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_cut_off);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, courier);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
}

static enum transfer_result post(struct courier *courier, struct trip *trip)
{
    if (trip->secret)
        return webhook_send(&trip->transfer, trip->secret);
    g_autoptr(GError) error = NULL;
    g_mutex_lock(&courier->secret_lock);
    g_autofree char *secret = webhook_own_secret(trip->transfer.config->state_dir, &error);
    g_mutex_unlock(&courier->secret_lock);
    if (secret)
        return webhook_send(&trip->transfer, secret);
    g_strlcpy(trip->transfer.error, error->message, CURL_ERROR_SIZE);
    return TRANSFER_UNREACHABLE;
}

static void travel(void *item, void *context)
{
    struct courier *courier = context;
    struct trip *trip = item;
    Slotgate__Alert *alert =
        slotgate__alert__unpack(NULL, trip->notice->message_size, trip->notice->message);
    trip->transfer.alert = alert;
    trip->result = TRANSFER_REFUSED;
    g_strlcpy(trip->transfer.error, "the stored alert is damaged", CURL_ERROR_SIZE);
    if (alert) {
        prepare(courier, &trip->transfer);
        trip->result = trip->way == WAY_WEBHOOK
                           ? post(courier, trip)
                           : mail_send(&trip->transfer, trip->way == WAY_CONTACT);
        trip->was_test = strcmp(alert->kind, alert_kinds[ALERT_TEST].name) == 0;
        curl_easy_reset(trip->transfer.curl);
        slotgate__alert__free_unpacked(alert, NULL);
    }
    lane_post(courier->loop, trip->done, trip);
}

struct courier *courier_open(struct ev_loop *loop)
{
    struct courier *courier = g_new0(struct courier, 1);
    curl_global_init(CURL_GLOBAL_DEFAULT);
    g_mutex_init(&courier->secret_lock);
    courier->loop = lane_open_loop(loop);
    courier->threads = g_thread_pool_new(travel, courier, -1, FALSE, NULL);
    return courier;
}

void courier_send(struct courier *courier, struct trip *trip)
{
    g_thread_pool_push(courier->threads, trip, NULL);
}

void courier_close(struct courier *courier)
{
    courier->cut_off_at_us = g_get_monotonic_time() + GRACE_US;
    g_thread_pool_free(courier->threads, FALSE, TRUE);
    lane_close(courier->loop);
    g_mutex_clear(&courier->secret_lock);
    g_free(courier);
}
