"""Choose the servers to forward to, from the configuration or resolv.conf."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from phzproxy.atomic_file import write_atomically
from phzproxy.config.addresses import DNS_PORT, Address, UpstreamServer
from phzproxy.config.settings import Settings
from phzproxy.control.own_addresses import listener_at
from phzproxy.limited_file import MIB, read_limited_text
from phzproxy.resolver.configure import Servers, rule_servers
from phzproxy.upstream.resolvconf import parse_resolv_conf
from phzproxy.wire.names import name_text

log = logging.getLogger(__name__)

MAX_RESOLV_CONF_BYTES = MIB
SYSTEMD_RESOLV_CONF = Path("/run/systemd/resolve/resolv.conf")
_SYSTEMD_STUBS = (Address("127.0.0.53", DNS_PORT), Address("127.0.0.54", DNS_PORT))
_FIX = "set upstream.servers to another resolver's address"


@dataclass(frozen=True, slots=True)
class Upstreams:
    default: Servers
    by_domain: dict[bytes, Servers]
    """A rule whose servers were all left out stays, empty, so its names go nowhere else."""
    origin: str
    """Where `default` came from, in words for people."""


class UpstreamChooser:
    """Made to be asked every second: it never raises, and logs only what has changed."""

    def __init__(self, state_dir: Path, systemd_resolv_conf: Path = SYSTEMD_RESOLV_CONF) -> None:
        self._systemd_resolv_conf = systemd_resolv_conf
        self._saved_file = state_dir / "last-resolv.conf"
        self._saved = _Survey(()).read(self._saved_file) or ()
        self._last_usable = self._saved
        self._chosen: Upstreams | None = None
        self._warned: list[str] = []

    def choose(self, settings: Settings, listeners: Sequence[Address]) -> Upstreams:
        survey = _Survey(listeners)
        default, origin = self._default(settings, survey)
        by_domain = {
            domain: survey.without_own(
                rule_servers(targets, default), f"upstream.domains for {name_text(domain)}"
            )
            for domain, targets in settings.upstream.domains.items()
        }
        if not default:
            survey.warn(f"no upstream is usable, so forwarded names get SERVFAIL; {_FIX}")
        chosen = Upstreams(default, by_domain, origin)
        self._log_changes(chosen, survey.warnings)
        return chosen

    def _default(self, settings: Settings, survey: "_Survey") -> tuple[Servers, str]:
        if settings.upstream.servers:
            origin = "upstream.servers"
            return survey.without_own(settings.upstream.servers, origin), origin
        path = settings.upstream.resolv_conf
        servers, origin = self._from_resolv_conf(path, survey)
        if servers:
            self._remember(servers, survey)
            return servers, origin
        if servers := survey.without_own(self._last_usable, str(self._saved_file)):
            survey.warn(f"{origin} names no usable server; keeping the last usable list")
            return servers, f"the last usable list, kept in {self._saved_file}"
        survey.warn(f"{origin} names no usable server, and no earlier list is known")
        return (), origin

    def _from_resolv_conf(self, path: Path, survey: "_Survey") -> tuple[Servers, str]:
        servers, origin = survey.read(path) or (), str(path)
        if any(server.address in _SYSTEMD_STUBS for server in servers):
            # systemd-resolved may be told to ask us, and going through it would then be a loop.
            behind = survey.read(self._systemd_resolv_conf)
            if behind is not None:
                origin = f"{self._systemd_resolv_conf} (behind systemd-resolved's stub in {path})"
                others = (server for server in servers if server.address not in _SYSTEMD_STUBS)
                servers = tuple(dict.fromkeys((*behind, *others)))
        return survey.without_own(servers, origin), origin

    def _remember(self, servers: Servers, survey: "_Survey") -> None:
        self._last_usable = servers
        if servers == self._saved:
            return
        try:
            lines = "".join(f"nameserver {server}\n" for server in servers)
            write_atomically(self._saved_file, lines.encode())
            self._saved = servers
        except OSError as error:
            survey.warn(
                f"cannot keep the upstreams in {self._saved_file}: {error.strerror}; "
                "make state_dir writable, or a restart forgets them"
            )

    def _log_changes(self, chosen: Upstreams, warnings: list[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                log.warning("%s", warning)
        if chosen != self._chosen and chosen.default:
            log.info(
                "forwarding to %s, from %s", ", ".join(map(str, chosen.default)), chosen.origin
            )
        self._chosen, self._warned = chosen, warnings


class _Survey:
    """One look at the sources of upstreams, and the warnings that it gives."""

    def __init__(self, listeners: Sequence[Address]) -> None:
        self._listeners = listeners
        self.warnings: list[str] = []

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def read(self, path: Path) -> Servers | None:
        try:
            parsed = parse_resolv_conf(
                read_limited_text(path, MAX_RESOLV_CONF_BYTES, "utf-8", "replace")
            )
        except OSError as error:
            self.warn(f"cannot read {path}: {error.strerror}")
            return None
        for fault in parsed.faults:
            self.warn(f"{path}: ignoring {fault}")
        return parsed.servers

    def without_own(self, servers: Iterable[UpstreamServer], source: str) -> Servers:
        kept = []
        for server in servers:
            if listener := listener_at(server.address, self._listeners):
                self.warn(
                    f"{source}: leaving out {server}: it is phzproxy's own listener {listener}, "
                    "so forwarding to it would be a loop"
                )
            else:
                kept.append(server)
        return tuple(kept)
