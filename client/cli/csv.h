/* Prints rows as CSV, with a column for each field of their message in the protocol. */
#pragma once

#include <jansson.h>

#include "proto/slotgate.pb-c.h"

void csv_print_header(const ProtobufCMessageDescriptor *row);
void csv_print_rows(const ProtobufCMessageDescriptor *row, const json_t *rows);
