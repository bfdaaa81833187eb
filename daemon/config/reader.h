/* Fills structs from libconfig's tree, as tables of settings direct. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/config/setting.h"
#include "daemon/config/syntax.h"

enum { SECRET_MAX = 1024 }; /* bytes */

/* Memory that lives as long as the config. */
struct reader_store {
    GStringChunk *texts;
    GPtrArray *blocks;
};

struct reader {
    const struct config *config; /* as far as it has been read */
    struct reader_store *store;
    const struct syntax *syntax;
    const config_setting_t *fault; /* the innermost node that failed, whose line the error gets */
    enum tier tier;                /* the one being read, or TIER_COUNT */
};

typedef bool reader_function(struct reader *reader, const config_setting_t *node, void *field,
                             GError **error);

/* A list of structs, each read from one item. */
struct reader_list {
    size_t item_size;
    reader_function *read_item;
    /* If set, the items must differ by these. `what` names the setting that they compare. */
    GHashFunc hash;
    GEqualFunc equal;
    const char *what;
    size_t most; /* items */
};

bool reader_group(struct reader *reader, const config_setting_t *node, const struct setting *table,
                  void *target, GError **error);
/* Returns the items, or NULL. A lone text or group counts as a list of one. */
void *reader_list(struct reader *reader, const config_setting_t *node,
                  const struct reader_list *list, size_t *count, GError **error);
const config_setting_t *reader_item(const config_setting_t *list, size_t index);
/* The node's value, which lasts only while the file is being read, or NULL. */
const char *reader_value(const config_setting_t *node, GError **error);
/* Keeps a value of 1 to `most` bytes. */
bool reader_text(struct reader *reader, const config_setting_t *node, size_t most,
                 const char **field, GError **error);
/* Names the node as the place of the error, unless one inside it is named already. Is false. */
bool reader_blame(struct reader *reader, const config_setting_t *node);
/* Hands a block from g_malloc to the config, and returns it. */
void *reader_keep(struct reader *reader, void *block);

/* For tables. The field is a string: any name that a request can carry, one that a decision can
 * carry back, or an absolute path. */
reader_function reader_name, reader_short_name, reader_path;
/* The node names a file, and the field gets its text, without the white space around it. */
reader_function reader_secret_file;

/* For lists of structs that begin with their name. */
guint reader_hash_named(const void *item);
gboolean reader_equal_named(const void *a, const void *b);
