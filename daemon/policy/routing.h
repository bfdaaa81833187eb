/* Writes what the config says of models and channels: prices, groups and downgrades. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/policy/writer.h"

void routing_write(struct writer *writer, const struct config *config);
