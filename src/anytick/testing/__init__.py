"""For users' tests: virtual time, and the checks that a lock provider must pass."""

from anytick.testing._conformance import PROVIDER_CHECKS
from anytick.testing._virtual import VirtualClock

__all__ = ["PROVIDER_CHECKS", "VirtualClock"]
