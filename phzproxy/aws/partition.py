"""Tells the AWS partition offline, with no credentials."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

import botocore.session
from botocore.exceptions import BotoCoreError
from botocore.loaders import Loader


def profile_region(profile: str) -> str | None:
    with suppress(BotoCoreError):  # The profile may exist only where the daemon runs.
        region: str | None = (
            botocore.session.Session(profile=profile).get_scoped_config().get("region")
        )
        return region
    return None


def partition_of(places: Iterable[str | None]) -> str:
    """Return the partition of the first ARN or known region, else the usual one."""
    for place in filter(None, places):
        if place.startswith("arn:"):
            return place.split(":")[1]
        for name, partition in _partitions().items():
            if place in partition["regions"] or re.match(partition["regionRegex"], place):
                return name
    return "aws"


def home_region(partition: str) -> str | None:
    """Return where the partition's global services are, or None if the SDK does not know it."""
    known = _partitions().get(partition)
    return str(known["outputs"]["implicitGlobalRegion"]) if known else None


@cache
def _partitions() -> dict[str, Any]:
    """The SDK's own look-up would parse, and keep, the endpoints of every service."""
    return {each["id"]: each for each in Loader().load_data("partitions")["partitions"]}
