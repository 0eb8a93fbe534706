"""Which private zone or upstream route a name belongs to."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from phzproxy import ipc
from phzproxy.config.addresses import UpstreamServer
from phzproxy.upstream.forwarder import RouteSpecs
from phzproxy.upstream.server import Reason, Route
from phzproxy.wire.names import ROOT, is_within, suffixes
from phzproxy.zones.zone import Zone, ZoneData


@dataclass(frozen=True, slots=True)
class Unavailable:
    """A private domain that we have no data for. Its names get SERVFAIL."""

    reason: str


@dataclass(frozen=True, slots=True)
class Loading:
    """A zone whose data is on its way from the control process. Its queries wait."""

    zone_name: bytes


Private = Zone | Unavailable | Loading
Rule = Private | Route


def private_rules(table: ipc.ZoneTable, images: Mapping[str, ZoneData]) -> dict[bytes, Private]:
    rules: dict[bytes, Private] = {}
    if not table.discovered:
        unsynced = Unavailable("the private zones have not been synced yet")
        rules |= dict.fromkeys(_outside_zones(table), unsynced)
    for entry in table.zones:
        if entry.action == "fail":
            rules[entry.name] = Unavailable(entry.reason)
        elif entry.digest and entry.digest in images:
            rules[entry.name] = Zone(
                entry.name, entry.zone_id, images[entry.digest], entry.public_fallback
            )
        elif entry.action == "serve":
            rules[entry.name] = Loading(entry.name)
    return rules


def forwarded_suffixes(
    settings: ipc.Configure, table: ipc.ZoneTable, private: Mapping[bytes, Private]
) -> RouteSpecs:
    """Return every suffix that goes upstream. Each has its own route, and so its own loop check."""
    configured: dict[bytes, tuple[Sequence[UpstreamServer], Reason]] = {
        ROOT: (settings.upstreams, "default"),
        **{domain: (servers, "rule") for domain, servers in settings.domain_upstreams.items()},
    }
    implied = {
        suffix: (configured[_longest(suffix, configured)][0], reason)
        for suffix, reason in _implied_suffixes(table, private)
    }
    return implied | configured


def _implied_suffixes(
    table: ipc.ZoneTable, private: Mapping[bytes, Private]
) -> Iterator[tuple[bytes, Reason]]:
    if table.discovered:
        yield from ((domain, "no_zone") for domain in _outside_zones(table))
    yield from (
        (entry.name, "unreadable_zone") for entry in table.zones if entry.action == "forward"
    )
    for zone in private.values():
        if isinstance(zone, Zone):
            if zone.public_fallback:
                yield zone.name, "fallback"
            # A longer zone hides its parent's records, delegations too.
            yield from (
                (cut, "delegation") for cut in zone.cuts() if _longest(cut, private) == zone.name
            )


def _longest(name: bytes, domains: Container[bytes]) -> bytes:
    return next(suffix for suffix in suffixes(name) if suffix in domains)


def _outside_zones(table: ipc.ZoneTable) -> list[bytes]:
    return [
        domain
        for domain in table.private_domains
        if not any(is_within(domain, entry.name) for entry in table.zones)
    ]


class Routes:
    def __init__(self, private: Mapping[bytes, Private], routes: Mapping[bytes, Route]) -> None:
        self._routes = routes
        # A forwarding rule beats a zone of the same name, as in Route 53 Resolver.
        configured = {suffix: route for suffix, route in routes.items() if route.reason == "rule"}
        self._rules: dict[bytes, Rule] = {**routes, **private, **configured}
        # Most outside names differ from every rule in their last few bytes.
        below_root = self._rules.keys() - {ROOT}
        self._tail = slice(-min(map(len, below_root), default=1), None)
        self._tails = {suffix[self._tail] for suffix in below_root}

    def match(self, name: bytes) -> Rule:
        """Return the rule with the longest suffix. The root always has one."""
        rules = self._rules
        if name[self._tail] not in self._tails:
            return rules[ROOT]
        while name not in rules:
            name = name[name[0] + 1 :]
        return rules[name]

    def is_private(self, name: bytes) -> bool:
        return not isinstance(self.match(name), Route)

    def upstream_for(self, name: bytes) -> Route:
        """Return the route that the name would take if there were no private zones."""
        return self._routes[_longest(name, self._routes)]
