"""The cluster file: reading, checking and rendering it."""
