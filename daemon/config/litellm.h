/* Reads LiteLLM's model_prices_and_context_window.json, as it is published. */
#pragma once

#include "daemon/config/error.h"
#include "proto/price.h"

/* Visits each model whose cost can be told from its token counts. The rest have no price. */
bool litellm_read(const char *path,
                  void (*visit)(const char *model, const struct price *price, void *context),
                  void *context, GError **error);
