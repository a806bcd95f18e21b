"""Calls to AWS, and their replies as typed values."""
