/* Prints rows as CSV, with a column for each field of their message in the protocol. */
#pragma once

#include <jansson.h>

#include "proto/slotgate.pb-c.h"

void csv_print_header(const ProtobufCMessageDescriptor *row);
void csv_print_rows(const ProtobufCMessageDescriptor *row, const json_t *rows);
/* The same with one more column, unless that is NULL. It holds the same text in every row. */
void csv_print_header_with(const ProtobufCMessageDescriptor *row, const char *last_name);
void csv_print_rows_with(const ProtobufCMessageDescriptor *row, const json_t *rows,
                         const json_t *last_text);
void csv_write_row(FILE *stream, const ProtobufCMessageDescriptor *row, const json_t *values,
                   const json_t *last_text);
