"""Keeps the zones of `zone_files` current."""

import logging
import time
from dataclasses import replace
from pathlib import Path

import trio

from phzproxy import __version__
from phzproxy.sync.allocator import release_leftovers
from phzproxy.sync.inventory import Inventory
from phzproxy.sync.priority import give_way
from phzproxy.sync.stats import SyncStats
from phzproxy.zones.catalog import ZoneCopy
from phzproxy.zones.files import ZoneFileError, read_zone_file

log = logging.getLogger(__name__)


class FileSource:
    def __init__(self, inventory: Inventory, stats: SyncStats) -> None:
        self._inventory = inventory
        self._stats = stats
        self._reading = trio.Lock()
        self.problems: list[str] = []
        """The errors of files that have no last good copy."""

    async def sync(self, *, even_unchanged: bool = False) -> None:
        async with self._reading:
            copies, problems = [], []
            for path in dict.fromkeys(self._inventory.settings.zone_files):
                known = None if even_unchanged else self._reusable_copy(path)
                try:
                    copies.append(
                        await trio.to_thread.run_sync(_read, path, known, abandon_on_cancel=True)
                    )
                except ZoneFileError as error:
                    self._stats.errors["zone_file"] += 1
                    self._inventory.take_failure(str(path), str(error))
                    if self._inventory.get(str(path)) is None:
                        problems.append(str(error))
            self._inventory.take_reads(copies)
            self.problems = problems

    def _reusable_copy(self, path: Path) -> ZoneCopy | None:
        zone = self._inventory.get(str(path))
        return zone if zone and (zone.image or self._inventory.is_shut_out(zone)) else None


def _read(path: Path, known: ZoneCopy | None) -> ZoneCopy:
    # Taken first, so that a write during the read shows as a change the next time.
    fingerprint = _fingerprint(path)
    if known and fingerprint and known.fingerprint == fingerprint:
        return replace(known, synced_at=time.time(), error=None)
    give_way()
    try:
        zone = read_zone_file(path)
    except ZoneFileError:
        raise
    except Exception as error:
        log.debug("reading %s failed", path, exc_info=True)
        raise ZoneFileError(path, f"reading it failed unexpectedly: {error!r}") from error
    release_leftovers(zone.image)
    return replace(zone, id=str(path), synced_at=time.time(), fingerprint=fingerprint)


def _fingerprint(path: Path) -> str | None:
    try:
        stat = path.stat()
    except OSError:
        return None
    # Another release may read the same file differently.
    return f"{__version__} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
