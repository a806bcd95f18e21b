"""A live cluster's nodes: listing, draining, scaling and proving them."""
