"""Staging data: push, pull and warm, between this machine, S3 and FSx."""
