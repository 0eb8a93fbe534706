"""Asking what the upstreams say of a name, as the daemon would ask them."""

import secrets
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from phzproxy import ipc
from phzproxy.config.settings import Settings
from phzproxy.control.assignment import worker_settings
from phzproxy.control.current_zones import current_upstreams
from phzproxy.resolver.standalone import StandaloneResolver, open_resolver


def outside_resolver(settings: Settings) -> AbstractAsyncContextManager[StandaloneResolver]:
    """It has no private zones and no rewrites."""
    configure = worker_settings(settings, current_upstreams(settings), secrets.token_hex(8))
    no_zones = ipc.ZoneTable((), (), discovered=True)
    return open_resolver(replace(configure, rewrites={}), no_zones, {})
