"""Saving what exists only on FSx, and putting it back. The controller's half is in onnode/save."""
