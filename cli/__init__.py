"""The `hp` command: one module per noun."""
