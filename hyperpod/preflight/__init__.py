"""Everything that can refuse a cluster file before billing starts."""
