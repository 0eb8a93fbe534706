"""What the entries of `route53.accounts` have in common while they sync."""

from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

import trio

from phzproxy.aws.calls import Pace
from phzproxy.sync.inventory import Inventory
from phzproxy.sync.stats import SyncStats


@dataclass
class Shared:
    inventory: Inventory
    stats: SyncStats
    changed: Callable[[], None]
    paces: dict[str, Pace] = field(default_factory=dict)
    """By AWS account, or by credentials until STS has named it."""
    reading: WeakValueDictionary[str, trio.Lock] = field(default_factory=WeakValueDictionary)
    """By zone id, so that no two entries read one zone at once."""
