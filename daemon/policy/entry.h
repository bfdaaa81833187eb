/* Writes what the file and the admin, merged, say of keys. Records have passed their check. */
#pragma once

#include "daemon/policy/profile.h"

/* Writes each tier's index, with an entry for each key in the file or in the overrides. */
void entries_write(struct writer *writer, const struct config *config,
                   const struct overrides *overrides);
/* Whether the record is of a key, or blocks exactly one caller. Such a block goes in the caller's
 * entry, since the set of blocked networks is built anew at each change. */
bool entry_takes(const struct config *config, const struct override *record);
/* Replaces the entry that takes the record. */
void entry_amend(struct writer *writer, const struct config *config,
                 const struct overrides *overrides, const struct override *record);
/* The key's e-mail address, which may be empty. */
struct policy_text entry_contact(const struct policy_entry *entry);
