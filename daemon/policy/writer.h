/* Appends records to a policy: one that is being compiled, or one that workers are reading. */
#pragma once

#include <glib.h>

#include "daemon/config/zone.h"
#include "proto/policy.h"

enum { RECORD_ALIGNMENT = 8, LINE_ALIGNMENT = 64 };

struct writer {
    struct policy *policy; /* a new one moves as it grows, so hold refs and not pointers */
    GHashTable *shared;    /* GBytes to the policy_ref of an equal record */
    bool may_grow;
    bool failed; /* something did not fit, and was given ref 0; nothing more becomes reachable */
};

void writer_begin_new(struct writer *writer, const struct key_secret *secret);
void writer_begin_amending(struct writer *writer, struct policy *policy);
/* Gives an aligned copy of a new policy, with spare room, or NULL if it is too large. */
struct policy *writer_copy_out(const struct writer *writer);
void writer_end(struct writer *writer);
typedef struct writer Writer;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Writer, writer_end)

policy_ref writer_append(struct writer *writer, const void *bytes, size_t size, size_t alignment);
/* Appends, unless this writer has shared or been offered the same bytes. */
policy_ref writer_share(struct writer *writer, const void *bytes, size_t size, size_t alignment);
/* Offers a record that is already in the policy, if `ref` is not 0, to later sharing. */
void writer_offer(struct writer *writer, policy_ref ref, size_t size);
/* A text that others may share, and one that only its own record will hold. */
struct policy_text writer_text(struct writer *writer, const char *text, size_t size);
struct policy_text writer_name(struct writer *writer, const char *name, size_t size);
/* Shared, or nothing for NULL. */
struct policy_text writer_string(struct writer *writer, const char *string);
policy_ref writer_zone(struct writer *writer, const struct named_zone *zone);

/* Makes an empty index for `room` records at this offset in struct policy. */
void writer_make_index(struct writer *writer, size_t index_offset, size_t room);
/* Appends a record that begins with its name, and makes it reachable in place of any with that
 * name. */
void writer_put(struct writer *writer, size_t index_offset, const void *record, size_t size);
