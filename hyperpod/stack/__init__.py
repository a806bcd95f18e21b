"""Driving Pulumi: the project beside a cluster file, its runs, and recovery after a killed one."""
