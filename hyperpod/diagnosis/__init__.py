"""Why a cluster failed to come up or to grow, from AWS's message and the nodes' set-up logs."""
