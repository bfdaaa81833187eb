/* The cluster's part of status. */
#pragma once

#include "daemon/call/call.h"

/* NULL without a cluster. */
Slotgate__ClusterHealth *hosts_describe_cluster(struct call *call);
