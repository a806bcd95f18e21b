"""Calls to AWS, and facts about it."""
