"""A follower's exchange with S3."""

import math
from dataclasses import replace

from phzproxy.aws.calls import AwsError
from phzproxy.config.names import plain_name
from phzproxy.fleet.store import Store
from phzproxy.sync.followed import is_selected, narrowed
from phzproxy.sync.syncer import Syncer
from phzproxy.wire.names import ROOT, is_within, parse_name
from phzproxy.zones.catalog import Catalog

_RACES = 3


class Follower:
    def __init__(self, store: Store, syncer: Syncer) -> None:
        self.warning: str | None = None
        self._store = store
        self._syncer = syncer
        self._taken_for: list[bytes] | None = None
        """The domains for which the store's manifest is served in full."""

    async def exchange(self) -> None:
        """Raises `AwsError`."""
        taken_for, self._taken_for = self._taken_for, None
        domains = self._syncer.settings.route53.domains
        try:
            changed = await self._store.refresh()
            is_served = self._store.exists and not changed and taken_for == domains
            unusable = [] if is_served else await self._take(domains)
        except AwsError as error:
            await self._syncer.follow_failed(str(error))
            raise
        self._taken_for = None if unusable else domains

    async def _take(self, domains: list[bytes]) -> list[str]:
        """Serve the store's manifest. Return the zones whose image is unusable."""
        for races_left in reversed(range(_RACES)):
            if not (self._store.exists and self._store.document):
                raise AwsError(
                    "other",
                    f"{self._store.location} does not exist. "
                    "Check that a leader runs with the same fleet.snapshot.",
                )
            manifest, facts = self._store.document.manifest, self._store.document.facts
            wanted = tuple(zone for zone in manifest.zones if is_selected(zone.name, domains))
            catalog, unusable = await self._store.read(replace(manifest, zones=wanted))
            # A slow reader may find that its manifest's images are gone, and a newer one there.
            if not (unusable and races_left and await self._store.refresh()):
                break
        await self._syncer.follow(narrowed(catalog, domains), facts.written_at or math.inf)
        self.warning = _unsynced_warning(self._syncer.catalog, domains)
        return unusable


def _unsynced_warning(catalog: Catalog, domains: list[bytes]) -> str | None:
    if not catalog.discovered:
        return "the leader syncs none of route53.domains. Add them to its route53.domains."
    listed = [parse_name(domain) for domain in catalog.listed_domains] or [ROOT]
    served = {parse_name(zone.name) for zone in catalog.zones}
    unsynced = [
        plain_name(domain)
        for domain in domains
        if domain not in served and not any(is_within(domain, each) for each in listed)
    ]
    if not unsynced:
        return None
    return (
        f"the leader does not sync all of {', '.join(unsynced)}, so names there get SERVFAIL. "
        "Add that to its route53.domains."
    )
