"""Domain names as people type them. Workers may import this, so no pydantic."""

import re

from phzproxy.wire.names import BadNameError, name_text, parse_name

# The full stops of East Asian scripts separate labels too (RFC 3490 §3.1).
_DOTS = re.compile("[.\u3002\uff0e\uff61]")


def ascii_name(text: str) -> str:
    """Return the name with each non-ASCII label in its xn-- form. Raises BadNameError.

    This is IDNA 2008, as in browsers. Python's own codec is older, and turns ß into ss.
    """
    if text.isascii():
        return text
    import idna

    try:
        return ".".join(
            label if label.isascii() else idna.encode(label, uts46=True).decode()
            for label in _DOTS.split(text)
        )
    except UnicodeError as error:
        raise BadNameError(f"{text!r} has no IDNA form ({error}); write its xn-- form") from None


def typed_name(text: str) -> bytes:
    """Return the wire form of a name that may have spaces around it, or non-ASCII labels."""
    return parse_name(ascii_name(text.strip()))


def plain_name(name: bytes) -> str:
    """Return the name escaped as by `name_text`, but with no final dot."""
    return name_text(name).removesuffix(".")
