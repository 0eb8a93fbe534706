"""A syncer in this process, and what its workers would serve."""

from contextlib import asynccontextmanager

import trio

from phzproxy.config.settings import Settings
from phzproxy.sync.syncer import Syncer
from phzproxy.sync.table import zone_table
from phzproxy.wire.names import name_text


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.changes = 0

    async def start(self, files=(), **route53):
        """Start, or restart on the same state."""
        self._configure(files, route53)
        self.syncer = Syncer(self.settings, self._on_change)
        await self.syncer.load()
        self._serve(self.syncer.catalog)
        return self.syncer

    async def synced(self, files=(), **route53):
        syncer = await self.start(files, **route53)
        assert await syncer.sync_now() == []
        return syncer

    @asynccontextmanager
    async def running(self, files=(), **route53):
        async with trio.open_nursery() as nursery:
            nursery.start_soon((await self.start(files, **route53)).run)
            yield self.syncer
            nursery.cancel_scope.cancel()

    async def reconfigure(self, files=(), **route53):
        self._configure(files, route53)
        await self.syncer.reconfigure(self.settings)

    def zone(self, zone_id):
        return next(zone for zone in self.syncer.catalog.zones if zone.id == zone_id)

    def serves(self, text):
        return any(text.encode() in image.lines for image in self.images.values())

    def _configure(self, files, route53):
        self.settings = Settings(
            state_dir=str(self.folder / "state"),
            zone_files=list(files),
            route53={"max_calls_per_second": 100, "interval": "1h"} | route53,
        )

    async def _on_change(self, catalog):
        self.changes += 1
        self._serve(catalog)

    def _serve(self, catalog):
        self.table, self.images = zone_table(catalog, self.settings)
        self.actions = {name_text(entry.name): entry.action for entry in self.table.zones}
