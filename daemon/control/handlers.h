/* A handler for each call. control.c lists them, with where they run and who may call them. */
#pragma once

#include "daemon/call/call.h"

/* These end the call themselves, later. */
void handle_consume(struct call *call);
void handle_alerts(struct call *call);
void handle_test_alert(struct call *call);

call_handler handle_status, handle_price;
call_handler handle_check;
call_handler handle_usage;
call_handler handle_traffic;
call_handler handle_set, handle_unset;
call_handler handle_block, handle_unblock, handle_cooldown, handle_mode, handle_forget;
call_handler handle_reset, handle_topup, handle_credit;
call_handler handle_overrides, handle_rules;
call_handler handle_allow;
call_handler handle_report, handle_export, handle_audit;
call_handler handle_events;
call_handler handle_backup;
call_handler handle_hosts, handle_drop_host;
call_handler handle_reload;
