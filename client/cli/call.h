/* The commands that are one call to the daemon. */
#pragma once

#include "client/cli/command.h"

/* Makes the call of the command's name with its arguments, and prints the answer. */
enum exit_status call_and_show(struct invocation *invocation);

/* These add what only the command line needs. */
enum exit_status call_price(struct invocation *invocation);
enum exit_status call_consume(struct invocation *invocation);
enum exit_status call_block(struct invocation *invocation);
enum exit_status call_cooldown(struct invocation *invocation);
enum exit_status call_mode(struct invocation *invocation);
enum exit_status call_credit(struct invocation *invocation);
enum exit_status call_report(struct invocation *invocation);
