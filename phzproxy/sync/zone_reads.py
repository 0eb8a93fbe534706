"""Reads the records of the hosted zones that fall to one entry of `route53.accounts`."""

import time
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import trio

from phzproxy.aws.calls import AwsError
from phzproxy.sync.allocator import release_leftovers
from phzproxy.sync.priority import give_way
from phzproxy.sync.schedule import FirstListing, wait_for_all
from phzproxy.sync.shared import Shared
from phzproxy.wire.names import parse_name
from phzproxy.zones.catalog import ZoneCopy, ZoneImage
from phzproxy.zones.image import ImageBuilder

if TYPE_CHECKING:
    from phzproxy.aws.route53 import Route53Reader

_ZONES_AT_ONCE = 16
"""Bounds one entry's threads, and the memory of its half-read zones."""


class ZoneReads:
    """Each outcome, good or bad, goes to the inventory."""

    def __init__(
        self, entry_key: str, shared: Shared, first_listings: Callable[[], list[FirstListing]]
    ) -> None:
        self._key = entry_key
        self._inventory, self._stats, self._changed = shared.inventory, shared.stats, shared.changed
        self._locks = shared.reading
        self._first_listings = first_listings
        self._slots = trio.CapacityLimiter(_ZONES_AT_ONCE)
        self._fallback_failures: dict[str, str] = {}

    @property
    def warnings(self) -> list[str]:
        return sorted(set(self._fallback_failures.values()))

    def keep_warnings_of(self, zone_ids: Set[str]) -> None:
        for gone in self._fallback_failures.keys() - zone_ids:
            del self._fallback_failures[gone]

    def start(
        self,
        reads: trio.Nursery,
        reader: "Route53Reader",
        zones: list[ZoneCopy],
        *,
        wait_for_busy: bool,
    ) -> None:
        # Zones that clients cannot resolve yet go first.
        for zone in sorted(zones, key=lambda zone: zone.image is not None):
            lock = self._locks.setdefault(zone.id, trio.Lock())
            if wait_for_busy or not lock.locked():
                reads.start_soon(self._read, zone.id, reader, lock)

    async def _read(self, zone_id: str, reader: "Route53Reader", lock: trio.Lock) -> None:
        async with lock, self._slots:
            zone = self._zone_to_read(zone_id)
            if zone is None:
                return
            if self._inventory.is_shut_out(zone):
                self._stats.errors["other"] += 1
                return
            began_at = time.time()  # The copy is no newer than its first page.
            try:
                image = await _read_image(zone, reader)
                fallback = await self._read_fallback(zone, reader)
            except Exception as error:
                failure = self._stats.count_failure(error)
                if self._zone_to_read(zone_id):
                    denied = failure.reason == "denied"
                    self._inventory.take_failure(zone_id, str(failure), denied=denied)
                    self._changed()
                return
            if zone.image is None:  # Of two zones with one name, the faster must not win.
                await wait_for_all(self._first_listings())
            if zone := self._zone_to_read(zone_id):
                copy = replace(
                    zone, image=image, error=None, denied=False, public_fallback=fallback
                )
                self._inventory.take_hosted_read(self._key, replace(copy, synced_at=began_at))
                if copy != zone:
                    self._changed()

    def _zone_to_read(self, zone_id: str) -> ZoneCopy | None:
        zone = self._inventory.get(zone_id)
        return zone if zone and self._inventory.is_read_by(zone, self._key) else None

    async def _read_fallback(self, zone: ZoneCopy, reader: "Route53Reader") -> bool:
        try:
            enabled = await reader.public_fallback(zone.id)
        except AwsError as error:
            self._fallback_failures[zone.id] = f"public fallback stays as last known: {error}"
            return zone.public_fallback
        self._fallback_failures.pop(zone.id, None)
        return zone.public_fallback if enabled is None else enabled


async def _read_image(zone: ZoneCopy, reader: "Route53Reader") -> ZoneImage:
    builder = ImageBuilder(parse_name(zone.name))

    def add(record_set: Mapping[str, Any]) -> None:
        give_way()
        builder.add(record_set)

    def build() -> ZoneImage:
        give_way()
        image = builder.build()
        release_leftovers(image)
        return image

    await reader.read_records(zone.id, add)
    return await trio.to_thread.run_sync(build, abandon_on_cancel=True)
