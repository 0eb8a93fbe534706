"""A record's value, from Route 53's text to wire bytes with no name compression."""

import socket
from collections.abc import Callable

from phzproxy.config.names import ascii_name
from phzproxy.wire import codes
from phzproxy.wire.names import parse_name
from phzproxy.zones.rdata_fields import character_string, split_fields, text_bytes, unsigned
from phzproxy.zones.svcb import encode_service_binding

_Field = Callable[[str], bytes]
_Rest = Callable[[list[str]], bytes]


class BadRecordError(ValueError):
    """A value that its record type cannot hold."""


def encode_rdata(rtype: int, value: str) -> bytes:
    """Return the wire form. Names in it are in lower case, like every name in phzproxy."""
    try:
        if rtype == codes.A:
            return socket.inet_pton(socket.AF_INET, value.strip())
        if rtype == codes.AAAA:
            return socket.inet_pton(socket.AF_INET6, value.strip())
        return _encode_fields(rtype, split_fields(value))
    except (ValueError, OSError) as error:
        cause = "it is not an address of that kind" if isinstance(error, OSError) else error
        raise _invalid(rtype, value, cause) from None


def ascii_value(rtype: int, value: str) -> str:
    """Return the value with the names in it in their xn-- form."""
    if value.isascii() or not (places := _name_places(rtype)):
        return value
    try:
        fields = enumerate(split_fields(value))
        return " ".join(ascii_name(field) if at in places else field for at, field in fields)
    except ValueError as error:
        raise _invalid(rtype, value, error) from None


def _name_places(rtype: int) -> list[int]:
    leading, rest = _LAYOUTS.get(rtype, ((), None))
    if rest is encode_service_binding:
        return [1]
    return [at for at, encode in enumerate(leading) if encode is _name]


def _invalid(rtype: int, value: str, cause: object) -> BadRecordError:
    shown = value if len(value) <= 80 else value[:77] + "..."
    return BadRecordError(f"{shown!r} is not a valid {codes.type_text(rtype)} value: {cause}")


def _encode_fields(rtype: int, fields: list[str]) -> bytes:
    if rtype not in _LAYOUTS:
        raise ValueError("Route 53 has no such type")
    leading, rest = _LAYOUTS[rtype]
    if len(fields) < len(leading) or (rest is None and len(fields) > len(leading)):
        raise ValueError(f"it has {len(fields)} fields and needs {len(leading)}")
    rdata = b"".join([encode(field) for encode, field in zip(leading, fields, strict=False)])
    if rest is not None:
        rdata += rest(fields[len(leading) :])
    if len(rdata) > codes.MAX_MESSAGE_BYTES:
        raise ValueError(f"it is over {codes.MAX_MESSAGE_BYTES} bytes")
    return rdata


def _name(field: str) -> bytes:
    if field.startswith('"'):
        raise ValueError("a domain name takes no quotes")
    return parse_name(field)


def _strings(fields: list[str]) -> bytes:
    if not fields:
        raise ValueError("it is empty")
    return b"".join(map(character_string, fields))


def _digest(sizes: dict[int, int]) -> _Rest:
    """Encode a digest's type and data. Strict clients reject a message over a wrong length."""

    def encode(fields: list[str]) -> bytes:
        if len(fields) < 2:
            raise ValueError("its digest is missing")
        kind, digest = _U8(fields[0]), bytes.fromhex("".join(fields[1:]))
        if len(digest) != sizes.get(kind[0], len(digest)):
            raise ValueError(f"a digest of type {kind[0]} cannot have {len(digest)} bytes")
        return kind + digest

    return encode


def _caa_tag(field: str) -> bytes:
    if not (field.isascii() and field.isalnum()):
        raise ValueError(f"the tag {field!r} may hold only letters and digits")
    return character_string(field)


_U8, _U16, _U32 = unsigned(1), unsigned(2), unsigned(4)

# The encoders of a type's leading fields, and of however many follow them.
_LAYOUTS: dict[int, tuple[tuple[_Field, ...], _Rest | None]] = {
    codes.CNAME: ((_name,), None),
    codes.NS: ((_name,), None),
    codes.PTR: ((_name,), None),
    codes.MX: ((_U16, _name), None),
    codes.SRV: ((_U16, _U16, _U16, _name), None),
    codes.SOA: ((_name, _name, _U32, _U32, _U32, _U32, _U32), None),
    codes.TXT: ((), _strings),
    codes.SPF: ((), _strings),
    codes.CAA: ((_U8, _caa_tag, text_bytes), None),
    codes.NAPTR: ((_U16, _U16, character_string, character_string, character_string, _name), None),
    codes.DS: ((_U16, _U8), _digest({0: 0, 1: 20, 2: 32, 3: 32, 4: 48})),
    codes.SSHFP: ((_U8,), _digest({1: 20, 2: 32})),
    codes.TLSA: ((_U8, _U8), _digest({1: 32, 2: 64})),
    codes.SVCB: ((), encode_service_binding),
    codes.HTTPS: ((), encode_service_binding),
}

RECORD_TYPES = {codes.type_text(rtype): rtype for rtype in (codes.A, codes.AAAA, *_LAYOUTS)}
"""The types that a hosted zone can hold, by the name that the API gives them."""
