"""Helpers for integrations, such as the ones that come with anytick."""

from anytick._callables import module_name_of
from anytick._errors import needs_extra
from anytick._loops import threadsafe
from anytick._values import hint

__all__ = ["hint", "module_name_of", "needs_extra", "threadsafe"]
