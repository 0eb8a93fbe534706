"""Runs one source for each entry of `route53.accounts`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

import trio

from phzproxy.sync.account_source import AccountSource
from phzproxy.sync.entries import credentials_name, entries_of
from phzproxy.sync.evidence import HealthState
from phzproxy.sync.inventory import Inventory
from phzproxy.sync.shared import Shared
from phzproxy.sync.stats import SyncStats
from phzproxy.zones.catalog import Catalog


class Accounts:
    def __init__(self, inventory: Inventory, stats: SyncStats, changed: Callable[[], None]) -> None:
        self._shared = Shared(inventory, stats, changed)
        self.paces = self._shared.paces
        self._sources: dict[str, AccountSource] = {}
        self._sources_changed = trio.Event()

    @property
    def problems(self) -> list[str]:
        """What failed in the latest syncs, outside any one zone."""
        return self._labelled(lambda source: source.problems)

    @property
    def warnings(self) -> list[str]:
        """What falls short without failing a sync."""
        return self._labelled(lambda source: source.warnings)

    @property
    def health(self) -> HealthState:
        all_health = [source.health for source in self._sources.values()]
        return HealthState(
            frozenset().union(*(each.unhealthy for each in all_health)),
            {check: at for each in all_health for check, at in each.checked_at.items()},
        )

    @property
    def api_hosts(self) -> frozenset[str]:
        return frozenset().union(*(source.api_hosts for source in self._sources.values()))

    def reconfigure(self, known: Catalog) -> None:
        """Follow the inventory's settings. New entries start from the health that is `known`."""
        entries = entries_of(self._shared.inventory.settings)
        for key in self._sources.keys() - entries.keys():
            self._sources.pop(key).stop()
        for key, entry in entries.items():
            if key not in self._sources:
                self._sources[key] = AccountSource(
                    entry, self._shared, self._sources.values(), known
                )
            self._sources[key].reconfigure(entry)
        self._sources_changed.set()

    async def run(self, after_sync: Callable[[], Awaitable[None]]) -> NoReturn:
        running: set[AccountSource] = set()
        async with trio.open_nursery() as tasks:
            while True:
                self._sources_changed = trio.Event()
                for source in self._sources.values():
                    if source not in running:
                        tasks.start_soon(source.run, after_sync)
                running = set(self._sources.values())
                await self._sources_changed.wait()

    async def sync_now(self) -> None:
        async with trio.open_nursery() as syncs:
            for source in self._sources.values():
                syncs.start_soon(partial(source.sync, wait_for_busy=True, force_health=True))

    def _labelled(self, lines_of: Callable[[AccountSource], list[str]]) -> list[str]:
        lines = []
        for source in self._sources.values():
            name = credentials_name(source.entry)
            for line in lines_of(source):
                obvious = len(self._sources) == 1 or name in line
                lines.append(line if obvious else f"{name}: {line}")
        return list(dict.fromkeys(lines))
