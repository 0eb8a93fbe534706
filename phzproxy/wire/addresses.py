"""The commonest upstream reply, addresses and nothing else, in fewer steps than a full reading."""

import re

from phzproxy.wire import codes
from phzproxy.wire.answer import RCODE_MASK, Answer
from phzproxy.wire.query import HEAD, ID_BYTES, QUESTION_FIELDS
from phzproxy.wire.records import ADDRESS_BYTES, AT_QUESTION, FIXED_FIELDS, TTL_OFFSET

_MOST_RECORDS = 32
# With no options and no extended response code.
_BARE_OPT = rb"\x00\x00\x29..\x00...\x00\x00"


def _layout(rtype: int, size: int) -> tuple[re.Pattern[bytes], dict[int, tuple[int, ...]]]:
    """Return a pattern for a run of records with one TTL, and its TTLs' offsets by its length."""
    head = re.escape(AT_QUESTION + QUESTION_FIELDS.pack(rtype, codes.CLASS_IN))
    data = re.escape(size.to_bytes(2)) + b".{%d}" % size
    run = rb"%s(?P<ttl>....)%s(?:%s(?P=ttl)%s){,%d}" % (head, data, head, data, _MOST_RECORDS - 1)
    step = len(AT_QUESTION) + FIXED_FIELDS.size + size
    lengths = range(step, (_MOST_RECORDS + 1) * step, step)
    offsets = {end: tuple(range(len(AT_QUESTION) + TTL_OFFSET, end, step)) for end in lengths}
    return re.compile(b"(%s)(%s)?" % (run, _BARE_OPT), re.DOTALL), offsets


_LAYOUTS = {rtype.to_bytes(2): _layout(rtype, size) for rtype, size in ADDRESS_BYTES.items()}


def read_addresses(message: bytes, key: bytes, max_ttl: int, second: int) -> Answer | None:
    """Return what a full reading would, or None if the reply needs one."""
    layout = _LAYOUTS.get(key[-5:-3])
    match = layout and layout[0].fullmatch(message, codes.HEADER_BYTES - 1 + len(key))
    if not (layout and match):
        return None
    body, ttl_field, opt = match.groups()
    ttl = int.from_bytes(ttl_field)
    countdowns = layout[1][len(body)]
    flags, _, answers, authorities, additionals = HEAD.unpack_from(message, ID_BYTES)
    if answers != len(countdowns) or authorities or additionals != bool(opt):
        return None
    if flags & RCODE_MASK or ttl > max_ttl:
        return None
    return Answer(flags & codes.AD, body, answers, 0, 0, countdowns, second, second + ttl)
