"""The steps of a node's set-up. Each is safe to run twice, and on many nodes at once."""
