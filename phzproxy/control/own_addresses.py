"""Tell whether a query sent to an address would come straight back to this daemon."""

import ipaddress
import socket
from collections.abc import Sequence

from phzproxy.config.addresses import Address


def listener_at(address: Address, listeners: Sequence[Address]) -> Address | None:
    """Return the listener that receives what is sent to the address, if any."""
    target = _destination(address)
    on_port = [listener for listener in listeners if listener.port == target.port]
    # `::` takes IPv4 too, unless the port has an IPv4 listener of its own.
    for listener in [each for each in on_port if each.family == target.family] or on_port:
        if listener.family == socket.AF_INET != target.family:
            continue
        is_wildcard = listener.reachable() != listener
        if listener == target or (is_wildcard and _is_local(target)):
            return listener
    return None


def local_targets(listeners: Sequence[Address]) -> list[Address]:
    """Return addresses that reach the listeners, leaving out any that the machine lacks now."""
    # The IPv4 loopback is for `::` on a machine that has no `::1`.
    candidates = [_destination(each) for each in listeners]
    candidates += [Address("127.0.0.1", each.port) for each in listeners if each.host == "::"]
    return [each for each in dict.fromkeys(candidates) if _is_local(each)]


def _destination(address: Address) -> Address:
    """The kernel sends to loopback for a wildcard, and over IPv4 for a mapped address."""
    mapped = getattr(ipaddress.ip_address(address.host), "ipv4_mapped", None)
    host = str(mapped) if mapped else address.host
    return Address(host, address.port).reachable()


def _is_local(address: Address) -> bool:
    try:
        with socket.socket(address.family, socket.SOCK_DGRAM) as probe:
            probe.bind(Address(address.host, 0).sockaddr())
            # With ip_nonlocal_bind any IPv4 address binds, but only a local one can be a source.
            # Connecting a UDP socket sends nothing.
            probe.connect(probe.getsockname())
    except OSError:
        return False
    return True
