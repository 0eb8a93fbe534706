"""Lists and tables of values, as a file writes them or a variable does."""

import contextlib
import json
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator

from phzproxy.config.values import Domain, parse_domain

T = TypeVar("T")


def decoded(value: object) -> object:
    """A variable can only hold text, so it writes a list or a table as JSON."""
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return json.loads(value)
    return value


def as_list(value: object) -> object:
    """Take one value for a list, and a list written as JSON or with commas."""
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple) else [value]
    # Text that is not JSON may still start with a bracket, as "[::1]:53" does.
    if isinstance(items := decoded(value), list):
        return items
    return [item for item in value.split(",") if item.strip()]


def as_tables(value: object) -> object:
    """Take one table for an array of them, and either written as JSON."""
    value = decoded(value)
    return value if isinstance(value, list | tuple) else [value]


def without_repeats(items: list[T]) -> list[T]:
    return list(dict.fromkeys(items))


def not_empty(fix: str) -> AfterValidator:
    def check(items: list[T]) -> list[T]:
        if not items:
            raise ValueError(f"[] is an empty list; {fix}")
        return items

    return AfterValidator(check)


def as_domain_table(value: object) -> object:
    """Take a table keyed by domain, also as JSON. Two spellings of one domain are an error."""
    value = decoded(value)
    if not isinstance(value, dict):
        raise ValueError(
            f'{value!r} is not a table; write {{ "corp.example" = ["10.0.0.2"] }}, '
            "or a JSON object in a variable"
        )
    entries = join_dotted_keys(value)
    spellings: dict[bytes, object] = {}
    for key, _ in entries:
        try:
            domain = parse_domain(key)
        except ValueError:
            continue  # Reported when the key itself is validated.
        if domain in spellings:
            raise ValueError(f"{spellings[domain]!r} and {key!r} are one domain; keep one entry")
        spellings[domain] = key
    return dict(entries)


def join_dotted_keys(table: dict[object, object]) -> list[tuple[object, object]]:
    """TOML reads an unquoted `cluster.local = ...` as one table inside another."""
    entries: list[tuple[object, object]] = []
    for key, value in table.items():
        if isinstance(value, dict) and value:
            entries += [(f"{key}.{rest}", leaf) for rest, leaf in join_dotted_keys(value)]
        else:
            entries.append((key, value))
    return entries


ListOf = Annotated[list[T], BeforeValidator(as_list), AfterValidator(without_repeats)]
Tables = Annotated[list[T], BeforeValidator(as_tables)]
ByDomain = Annotated[dict[Domain, T], BeforeValidator(as_domain_table)]
