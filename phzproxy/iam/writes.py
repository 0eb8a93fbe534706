"""The conditions that limit Route 53 writes by name, type and action."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from phzproxy.config.names import plain_name
from phzproxy.config.publish import RecordSettings
from phzproxy.publish.marker import marker_name

_KEY = "route53:ChangeResourceRecordSets"
_TYPE_OF_VERSION = {4: "A", 6: "AAAA"}


class Condition(NamedTuple):
    operator: str
    key: str
    values: tuple[str, ...]


def only_records(records: Sequence[RecordSettings]) -> tuple[Condition, ...]:
    names = [name for record in records for name in (record.name, marker_name(record.name))]
    types = [rtype for record in records for rtype in _types_of(record)]
    return _limits("StringEquals", map(_normalised, names), types)


def only_domains(domains: Sequence[bytes], *, cname: bool = False) -> tuple[Condition, ...]:
    names = [below + _normalised(domain) for domain in domains for below in ("", "*.")]
    return _limits("StringLike", names, ["A", "AAAA", *(["CNAME"] if cname else [])])


def _limits(match: str, names: Iterable[str], types: Iterable[str]) -> tuple[Condition, ...]:
    # A record and its TXT marker share a batch, and one statement must allow all of a batch.
    return (
        Condition(f"ForAllValues:{match}", f"{_KEY}NormalizedRecordNames", _distinct(names)),
        Condition("ForAllValues:StringEquals", f"{_KEY}RecordTypes", _distinct([*types, "TXT"])),
        Condition("ForAllValues:StringEquals", f"{_KEY}Actions", ("CREATE", "DELETE")),
    )


def _types_of(record: RecordSettings) -> list[str]:
    versions = [address.version for address in record.addresses or ()] or [4, 6]
    return [_TYPE_OF_VERSION[version] for version in versions]


def _normalised(name: bytes) -> str:
    return plain_name(name).replace("*", "\\052")


def _distinct(values: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(values)))
