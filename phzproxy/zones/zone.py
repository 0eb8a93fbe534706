"""Looking names up in one private zone."""

import json
from functools import cached_property

from phzproxy.wire import codes
from phzproxy.wire.names import LENGTH_BYTES, WILDCARD_LABEL, is_within, parent, parse_name
from phzproxy.wire.records import Record
from phzproxy.zones.aws_domains import is_aws_name
from phzproxy.zones.records import Alias, RecordSet

Node = dict[int, list[RecordSet]]
"""One name's record sets by type. Several of one type are a routed group."""

_read_json = json.JSONDecoder().raw_decode


def _wire_name(text: bytes) -> bytes:
    """A faster `parse_name` for an image's names, which are checked and end in an empty label."""
    if b"\\" in text or text == b".":
        return parse_name(text.decode())
    return b"".join([LENGTH_BYTES[len(label)] + label for label in text.split(b".")])


class ZoneData:
    """A zone image, indexed."""

    def __init__(self) -> None:
        self.names: dict[bytes, bytes] = {}
        """Each name's record sets, left as JSON text until a query needs them."""
        self.name_server_owners: list[bytes] = []

    def add(self, lines: bytes) -> "ZoneData":
        """Take in whole lines of the image."""
        for line in lines.splitlines():
            text, _, record_sets = line.partition(b"\t")
            self.names[name := _wire_name(text)] = record_sets
            if b'"Type":"NS"' in record_sets:
                self.name_server_owners.append(name)
        return self


class Zone:
    def __init__(
        self, name: bytes, zone_id: str | None, data: ZoneData, public_fallback: bool = False
    ) -> None:
        self.name = name
        self.id = zone_id
        self.public_fallback = public_fallback
        self._data = data
        self._names = data.names

    def cuts(self) -> list[bytes]:
        """Return the names that are delegated. Route 53 allows no wildcard among them."""
        owners = self._data.name_server_owners
        return [
            name for name in owners if name != self.name and not name.startswith(WILDCARD_LABEL)
        ]

    def match(self, name: bytes) -> bytes | None:
        """Return the owner that answers for a name in the zone: itself or a wildcard (RFC 4592)."""
        if name in self._names:
            return name
        encloser = parent(name)
        while encloser not in self._names:
            encloser = parent(encloser)
        wildcard = WILDCARD_LABEL + encloser
        return wildcard if wildcard in self._names else None

    def node(self, owner: bytes) -> Node:
        node: Node = {}
        for record_set in map(RecordSet, _read_json(self._names[owner].decode())[0]):
            node.setdefault(record_set.type, []).append(record_set)
        return node

    def holds(self, alias: Alias) -> bool:
        """Tell whether an alias points at another record of this zone."""
        if not is_within(alias.target, self.name):
            return False
        if not is_aws_name(alias.target):
            return True
        # A zone for an AWS domain may cover its aliases' targets. A saved listing lacks its id.
        return alias.zone_id == self.id if self.id else alias.target in self._names

    def negative_soa(self, max_ttl: int) -> Record:
        """Return the SOA for a negative answer, whose TTL is how long that may be cached."""
        minimum = int.from_bytes(self._soa.data[-4:])
        return self._soa._replace(ttl=min(self._soa.ttl, minimum, max_ttl))

    @cached_property
    def _soa(self) -> Record:
        return self.node(self.name)[codes.SOA][0].records(self.name)[0]
