"""Finding out what is wrong, and saying what to do about it."""
