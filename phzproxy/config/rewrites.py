"""The `[[rewrite]]` tables."""

from itertools import islice
from typing import Self

from pydantic import model_validator

from phzproxy.config.names import plain_name
from phzproxy.config.patterns import MAX_REWRITES, rewrites_of
from phzproxy.config.tables import Table
from phzproxy.config.values import Pattern
from phzproxy.wire.names import WILDCARD_LABEL


class RewriteSettings(Table):
    name: Pattern
    to: Pattern

    @model_validator(mode="after")
    def _labels_to_keep_exist(self) -> Self:
        if self.to.startswith(WILDCARD_LABEL) and not self.name.startswith(WILDCARD_LABEL):
            raise ValueError(
                f"to = {_quoted(self.to)} keeps the labels that a wildcard matched, but name is "
                "exact; make name a wildcard or to an exact name"
            )
        return self


def check_rewrites(rewrites: list[RewriteSettings]) -> list[RewriteSettings]:
    rules: dict[bytes, bytes] = {}
    for rule in rewrites:
        if rules.setdefault(rule.name, rule.to) != rule.to:
            raise ValueError(f"{_quoted(rule.name)} has two rules with different targets; keep one")
    # A wildcard's own `*` stands for any label that no other rule singles out, and each label
    # that one does single out is tried from that rule. So every cycle is met.
    for start in rules:
        used = [rule for rule, _ in islice(rewrites_of(start, rules), MAX_REWRITES + 1)]
        if len(used) > MAX_REWRITES:
            path = ", then ".join(
                f"{_quoted(r)} to {_quoted(rules[r])}" for r in dict.fromkeys(used)
            )
            is_cycle = len(set(used)) < len(used)
            fault = "form a cycle" if is_cycle else f"chain more than {MAX_REWRITES} times"
            raise ValueError(f"the rules {fault}: {path}; give one a target that no rule matches")
    return rewrites


def _quoted(name: bytes) -> str:
    return repr(plain_name(name))
