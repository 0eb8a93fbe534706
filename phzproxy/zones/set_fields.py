"""A record set's routing and alias fields, from what people type to what Route 53 would give."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

from phzproxy.config.names import ascii_name
from phzproxy.wire.names import BadNameError, parse_name

_WHOLE_NUMBER = re.compile(r"\s*-?[0-9]{1,19}\s*")

_short = reprlib.Repr()
_short.maxstring = 80
quoted = _short.repr
"""Like `repr`, but short whatever it is given."""


def optional_fields(record_set: Mapping[str, Any]) -> dict[str, Any]:
    """Return the known fields in a fixed order, so that equal sets give equal text.

    Raises ValueError, which names the field.
    """
    return _read(record_set, _READERS)


def _read(given: Mapping[str, Any], readers: dict[str, Any]) -> dict[str, Any]:
    fields = {}
    for name, reader in readers.items():
        if (value := given.get(name)) is None:
            continue
        if isinstance(reader, dict):
            if not isinstance(value, Mapping):
                raise ValueError(f"its {name} is {quoted(value)}, which is not an object")
            fields[name] = _read(value, reader)
            continue
        try:
            fields[name] = reader(value)
        except BadNameError as error:
            raise ValueError(f"its {name} {error}") from None
        except ValueError as wanted:
            raise ValueError(f"its {name} is {quoted(value)}, which is not {wanted}") from None
    return fields


def whole_number(value: object) -> int:
    if type(value) is int:
        return value
    if isinstance(value, str) and _WHOLE_NUMBER.fullmatch(value):
        return int(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise ValueError("a whole number")


def _boolean(value: object) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError("true or false")
    return word == "true"


def _exact(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def _trimmed(value: object) -> str:
    return _exact(value).strip()


def _upper(value: object) -> str:
    return _trimmed(value).upper()


def _lower(value: object) -> str:
    return _trimmed(value).lower()


def _zone_id(value: object) -> str:
    return _upper(value).removeprefix("/").removeprefix("HOSTEDZONE/")


def _name(value: object) -> str:
    parse_name(text := ascii_name(_trimmed(value)))
    return text


_READERS: dict[str, Any] = {
    # Identifiers that differ only in case or spaces name different sets.
    "SetIdentifier": _exact,
    "Weight": whole_number,
    "Failover": _upper,
    "MultiValueAnswer": _boolean,
    "Region": _lower,
    "GeoLocation": {"ContinentCode": _upper, "CountryCode": _upper, "SubdivisionCode": _upper},
    "GeoProximityLocation": {
        "AWSRegion": _lower,
        "LocalZoneGroup": _lower,
        "Coordinates": {"Latitude": _trimmed, "Longitude": _trimmed},
        "Bias": whole_number,
    },
    "CidrRoutingConfig": {"CollectionId": _trimmed, "LocationName": _trimmed},
    "AZAffinity": {"LocationType": _trimmed, "LocationId": _lower},
    "HealthCheckId": _trimmed,
    "AliasTarget": {"HostedZoneId": _zone_id, "DNSName": _name, "EvaluateTargetHealth": _boolean},
}
