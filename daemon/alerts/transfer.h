/* One try at sending one alert, through libcurl. These calls block, so they are for a thread. */
#pragma once

#include <curl/curl.h>

#include "daemon/config/config.h"
#include "proto/slotgate.pb-c.h"

enum { TRANSFER_CONNECT_SECONDS = 5, TRANSFER_SECONDS = 15 };

enum transfer_result {
    TRANSFER_DONE,
    TRANSFER_UNREACHABLE, /* no other alert would fare better now */
    TRANSFER_DEFERRED,    /* this one was turned down, and may be taken later */
    TRANSFER_REFUSED,     /* for good */
};

struct transfer {
    CURL *curl; /* with its time limits set */
    const Slotgate__Alert *alert;
    const struct config *config;
    const char *address;
    char error[CURL_ERROR_SIZE]; /* why it failed; it holds no secret */
};

/* libcurl leaves its buffer empty for some failures. */
static inline CURLcode transfer_perform(struct transfer *transfer)
{
    CURLcode fault = curl_easy_perform(transfer->curl);
    if (fault && !*transfer->error)
        g_strlcpy(transfer->error, curl_easy_strerror(fault), sizeof transfer->error);
    return fault;
}

enum transfer_result webhook_send(struct transfer *transfer, const char *secret);
enum transfer_result mail_send(struct transfer *transfer, bool to_contact);

/* The URL's host and port, which unlike the rest may be logged. For g_free. */
char *webhook_host(const char *url);
/* The secret in the file `webhook-secret` of `state_dir`, made the first time. For g_free. */
char *webhook_own_secret(const char *state_dir, GError **error);
