"""Everything anytick raises, apart from `TypeError` and `ValueError` for bad arguments."""

from collections.abc import Iterator
from contextlib import contextmanager


class AnytickError(Exception):
    """The base of anytick's own errors."""


class MissingExtra(AnytickError, ImportError):
    """A feature was used without the package that it needs."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn a failed import into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"{feature} needs the {extra!r} extra ({error}); "
            f"install it with: pip install 'anytick[{extra}]'"
        ) from error
