/* The cluster's part of status. */
#pragma once

#include "daemon/control/call.h"

/* NULL without a cluster. */
Slotgate__ClusterHealth *hosts_describe_cluster(struct call *call);
