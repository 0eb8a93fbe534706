"""Plain counters of the sync's work, from the start of the process."""

import logging
from dataclasses import dataclass, field

from phzproxy.aws.calls import AwsError, CallStats

log = logging.getLogger(__name__)

ERROR_REASONS = ("throttled", "denied", "credentials", "network", "zone_file", "snapshot", "other")


@dataclass
class SyncStats(CallStats):
    errors: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ERROR_REASONS, 0))
    """Listings, reads and saves that failed after their retries, by reason."""
    last_duration: float | None = None
    """Seconds that the latest sync of Route 53 took; None before the first has ended."""

    def count_failure(self, error: Exception) -> AwsError:
        """Return the error with the reason that it was counted under."""
        if not isinstance(error, AwsError):
            log.debug("unexpected failure in a sync", exc_info=error)
            error = AwsError("other", f"the sync failed unexpectedly: {error!r}")
        self.errors[error.reason] += 1
        return error
