"""The `[kubernetes]` table."""

import re
from typing import Annotated

from pydantic import BeforeValidator, PlainValidator

from phzproxy.config import values
from phzproxy.config.containers import ListOf, decoded
from phzproxy.config.tables import Table
from phzproxy.wire.names import parse_name


def parse_object_name(value: object) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text := values.parse_text(value)):
        raise ValueError(
            f"{value!r} is not a Kubernetes name; use up to 63 lower-case letters, digits and -"
        )
    return text


def _as_grants(value: object) -> object:
    value = decoded(value)
    if not isinstance(value, dict):
        raise ValueError(f'{value!r} is not a table; write {{ team-a = ["*.team-a.example.com"] }}')
    return value


ObjectName = Annotated[str, PlainValidator(parse_object_name)]


class AliasSettings(Table):
    allow: Annotated[dict[ObjectName, ListOf[values.Pattern]], BeforeValidator(_as_grants)] = {}
    """The patterns that each namespace may claim."""


class KubernetesSettings(Table):
    kubeconfig: values.LocalPath | None = None
    cluster_domain: values.Domain = parse_name("cluster.local")
    aliases: AliasSettings | None = None
