"""The one place where an error becomes a message and an exit status."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hyperpod.aws.session import explain
from hyperpod.errors import FindingsError, from_os


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        known = explain(error)
        if known is None and isinstance(error, OSError):
            known = from_os(error)
        if known is None:
            raise
        print(known if isinstance(known, FindingsError) else f"error: {known}", file=sys.stderr)
        sys.exit(known.exit_status)
