"""A node's set-up and its timers: Python 3.10, its standard library, and the layers below this one."""
