"""Keeps the annotated Services on disk, for a start while the Kubernetes API is down."""

import ipaddress
import logging
from pathlib import Path

from pydantic import TypeAdapter

from phzproxy.atomic_file import write_atomically
from phzproxy.kube.services import Service
from phzproxy.zones.snapshot import read_state_file

log = logging.getLogger(__name__)

# The format's version is in the name, so no release misreads or overwrites another's file.
FILE_NAME = "service-aliases-v1.json"

_FORMAT = TypeAdapter(list[Service])


def load_services(state_dir: Path) -> list[Service]:
    path = state_dir / FILE_NAME
    try:
        services = _FORMAT.validate_json(read_state_file(path))
        for service in services:
            for address in service.addresses:
                ipaddress.ip_address(address)
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged"
        log.warning("cannot read '%s': %s. Aliases wait for the Kubernetes API.", path, cause)
        return []
    return services


def save_services(state_dir: Path, services: list[Service]) -> None:
    """Raises OSError."""
    write_atomically(state_dir / FILE_NAME, _FORMAT.dump_json(services))
