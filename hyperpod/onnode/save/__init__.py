"""Saving what exists only on FSx, and putting it back. The controller runs this as root, with its own role.

A path here is relative to the file system's root, and a folder's ends in "/", as its key does.
"""
