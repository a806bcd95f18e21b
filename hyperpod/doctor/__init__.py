"""The checks of `hp doctor`."""
