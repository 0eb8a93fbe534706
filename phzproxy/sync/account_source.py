"""The syncs of one entry of `route53.accounts`: it lists the zones and has them read."""

import time
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import trio

from phzproxy.aws.calls import AwsError, Caller
from phzproxy.aws.listing import Listing
from phzproxy.config.settings import AccountSettings
from phzproxy.sync.entries import credentials_name, entry_key, role_account
from phzproxy.sync.health import AccountHealth
from phzproxy.sync.schedule import FirstListing, Schedule
from phzproxy.sync.selection import passes_id_and_name
from phzproxy.sync.shared import Shared
from phzproxy.sync.zone_reads import ZoneReads
from phzproxy.zones.catalog import Catalog, ZoneCopy

if TYPE_CHECKING:
    from phzproxy.aws.connection import Connection
    from phzproxy.aws.route53 import Route53Reader


class AccountSource:
    """Syncs may overlap: one that finds a zone still being read leaves that zone out."""

    def __init__(
        self,
        entry: AccountSettings,
        shared: Shared,
        sources: Collection["AccountSource"],
        known: Catalog,
    ) -> None:
        """`sources` is a live view of every entry's source, this one included."""
        self.entry = entry
        self.health = AccountHealth(shared.stats, known.unhealthy)
        self.api_hosts = set(known.api_hosts)
        self._key = entry_key(entry)
        self._paces = shared.paces
        self._sources = sources
        self._inventory, self._stats, self._changed = shared.inventory, shared.stats, shared.changed
        self._caller = Caller(self._inventory.settings.route53.max_calls_per_second, self._stats)
        self._share_pace(role_account(entry) or credentials_name(entry))
        self._reader: Route53Reader | None = None
        self._connection: Connection | None = None
        self._running = trio.CancelScope()
        self._listing = trio.Lock()
        self._reads = ZoneReads(self._key, shared, lambda: [s._first_listing for s in sources])
        self._listing_failure: str | None = None
        self._profile_failure: AwsError | None = None
        self._schedule = Schedule(self._caller, self._count_sharers)
        self._first_listing = FirstListing()

    @property
    def problems(self) -> list[str]:
        """Why the latest listing failed, or what it lacks."""
        if self._listing_failure:
            return [self._listing_failure]
        selection = self._inventory.selections.get(self._key)
        return selection.problems if selection else []

    @property
    def warnings(self) -> list[str]:
        lines = [*self.health.problems, *self._reads.warnings]
        if failure := self._profile_failure:
            lines.append(f"zones attached through a Profile may be missing or outdated: {failure}")
        if (selection := self._inventory.selections.get(self._key)) and selection.unnamed:
            lines.append(
                f"a Profile attaches {', '.join(sorted(selection.unnamed))}, which no configured "
                "account can name or read. Add the owner to [[route53.accounts]]."
            )
        return lines

    async def run(self, after_sync: Callable[[], Awaitable[None]]) -> None:
        """Sync until `stop`."""

        async def sync_then_tell(wait_for_busy: bool) -> None:
            await self.sync(wait_for_busy=wait_for_busy)
            await after_sync()

        with self._running:
            async with trio.open_nursery() as syncs:
                syncs.start_soon(self._follow_health)
                while True:
                    syncs.start_soon(sync_then_tell, await self._schedule.wait_until_due())

    def stop(self) -> None:
        self._running.cancel()
        self._first_listing.end()

    def reconfigure(self, entry: AccountSettings) -> None:
        """Follow the inventory's new settings, beginning with a sync."""
        self.entry = entry
        self._caller.pace.rate = self._inventory.settings.route53.max_calls_per_second
        self._reader = self._listing_failure = None
        self._schedule.start_over(self._inventory.settings.route53.interval)

    async def sync(self, *, wait_for_busy: bool, force_health: bool = False) -> None:
        """List the zones and read each. Failures go to the inventory and to `problems`."""
        if self._listing.locked() and not wait_for_busy:
            return
        self._schedule.note_start()
        started_at = trio.current_time()
        async with trio.open_nursery() as reads, self._listing:
            reader, zones = await self._list()
            self._first_listing.end()
            if reader:
                self._reads.start(reads, reader, zones, wait_for_busy=wait_for_busy)
            for other in self._sources:
                if other is not self:
                    other.start_new_loans(reads)
            self._changed()
        self._stats.last_duration = trio.current_time() - started_at
        self._schedule.note_end(first_read_failed=self._first_read_failed())
        await self._refresh_health(force=force_health)

    def start_new_loans(self, reads: trio.Nursery) -> None:
        """Read this account's zones that another entry has just found on its VPC."""
        new = [
            zone
            for zone in self._zones()
            if not (zone.image or zone.error or self._inventory.is_shut_out(zone))
            and all(claim.kind != "own" for claim in zone.claims)
        ]
        if self._reader:
            self._reads.start(reads, self._reader, new, wait_for_busy=False)

    def _zones(self) -> list[ZoneCopy]:
        return self._inventory.read_by(self._key)

    async def _list(self) -> tuple["Route53Reader | None", list[ZoneCopy]]:
        """Take in a listing. Return the zones to read, and the reader that can."""
        reader, known, began_at = self._reader, self._inventory.zone_ids(), time.time()
        try:
            reader = reader or await self._connect()
            listing = await self._listing_for_current_domains(reader)
            unreadable = self._inventory.take_listing(self._key, listing, known, began_at)
        except Exception as error:
            failure = self._stats.count_failure(error)
            unreadable = self._take_listing_failure(failure, connected=bool(reader))
        else:
            self._listing_failure, self._profile_failure = None, listing.profile_failure
            if listing.whole:
                self._schedule.note_whole_listing()
            self._take_strays(unreadable, listing.account)
        zones = {zone.id: zone for zone in self._zones()}
        self._reads.keep_warnings_of(zones.keys())
        left_out = {zone.id for zone in unreadable}
        return reader, [zone for zone in zones.values() if zone.id not in left_out]

    async def _connect(self) -> "Route53Reader":
        entry, region = self.entry, self._inventory.settings.route53.region
        connect = partial(_new_reader, self._caller, entry, region)
        reader = await self._caller.run_blocking("loading the AWS credentials", connect)
        if entry is self.entry:  # Else a reload has asked for a new one meanwhile.
            self._reader = reader
        self._connection, self.api_hosts = reader.connection, reader.hosts
        self._changed()
        return reader

    async def _listing_for_current_domains(self, reader: "Route53Reader") -> Listing:
        while True:
            domains = self._inventory.settings.route53.domains
            needs_tags = partial(passes_id_and_name, entry=self.entry, domains=domains)
            listing = await reader.list_zones(needs_tags, self._share_pace)
            if not self.entry.tags or domains == self._inventory.settings.route53.domains:
                return listing

    def _share_pace(self, account: str) -> None:
        self._caller.pace = self._paces.setdefault(account, self._caller.pace)
        self._paces[credentials_name(self.entry)] = self._caller.pace
        self._caller.pace.rate = self._inventory.settings.route53.max_calls_per_second

    def _take_listing_failure(self, failure: AwsError, *, connected: bool) -> list[ZoneCopy]:
        """Return the known zones that are not worth trying either."""
        self._listing_failure = str(failure)
        self._inventory.take_listing_failure(self._key)
        if failure.reason in ("credentials", "denied"):
            self._reader = None  # The SDK reads a credentials file only once.
        if connected and failure.reason not in ("credentials", "network"):
            return []
        zones = self._zones()
        for zone in zones:
            self._inventory.take_failure(zone.id, str(failure))
        return zones

    def _take_strays(self, zones: list[ZoneCopy], account: str | None) -> None:
        whose = f"are for account {account}" if account else "are for an account STS did not name"
        for zone in zones:
            self._reader = None  # So that mended credentials are found.
            self._stats.errors["credentials"] += 1
            if self._inventory.is_read_by(zone, self._key):
                self._inventory.take_failure(
                    zone.id,
                    f"kept though not listed: its account is {zone.account or 'unknown'}, and the "
                    f"credentials {whose}. Check the credentials, or deselect the zone.",
                )

    async def _follow_health(self) -> NoReturn:
        while True:
            await self.health.wait_until_due()
            await self._refresh_health(force=False)

    async def _refresh_health(self, *, force: bool) -> None:
        connection, region = self._connection, self._inventory.settings.route53.region
        if connection and not region:
            region = connection.region
        if await self.health.refresh(self._zones(), connection, region, force=force):
            self._changed()

    def _first_read_failed(self) -> bool:
        return any(
            zone.error and zone.image is None and not self._inventory.is_shut_out(zone)
            for zone in self._zones()
        )

    def _count_sharers(self) -> int:
        pace = self._caller.pace
        return sum(other._caller.pace is pace for other in self._sources)


def _new_reader(caller: Caller, entry: AccountSettings, region: str | None) -> "Route53Reader":
    # Importing boto3 takes long, and the workers must be answering by then.
    from phzproxy.aws.route53 import Route53Reader

    return Route53Reader(caller, entry, region)
