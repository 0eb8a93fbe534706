"""Finds the cluster: in kubeconfig files, merged as kubectl does, or from inside a pod."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from lightkube import KubeConfig
from lightkube.config.kubeconfig import SERVICE_ACCOUNT

from phzproxy.kube.errors import KubeError
from phzproxy.limited_file import MIB, read_limited

MAX_KUBECONFIG_BYTES = 16 * MIB

_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def find_cluster(kubeconfig: Path | None) -> tuple[str, Callable[[], KubeConfig]]:
    """Return what to call the source of the credentials, and a function that reads it."""
    listed = filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep))
    if named := [kubeconfig] if kubeconfig else list(listed):
        paths = [Path(os.path.expanduser(each)).absolute() for each in named]
        paths = list(filter(os.path.exists, paths)) or paths[:1]
        return f"the kubeconfig '{os.pathsep.join(map(str, paths))}'", partial(_merged, paths)
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "the pod's service account", partial(
            KubeConfig.from_service_account, SERVICE_ACCOUNT
        )
    raise KubeError(
        "there are no Kubernetes credentials; run in a pod with a service account token, "
        "or set kubernetes.kubeconfig or $KUBECONFIG"
    )


def _merged(paths: list[Path]) -> KubeConfig:
    """The first file that has a name, or a current context, wins."""
    current = None
    entries: dict[str, dict[str, Any]] = {"cluster": {}, "context": {}, "user": {}}
    for path in paths:
        document = yaml.safe_load(read_limited(path, MAX_KUBECONFIG_BYTES)) or {}
        current = current or document.get("current-context") or None
        for kind, by_name in entries.items():
            for entry in document.get(f"{kind}s") or ():
                _anchor_paths(entry[kind], path.parent)
                by_name.setdefault(entry["name"], entry)
    lists = {f"{kind}s": list(by_name.values()) for kind, by_name in entries.items()}
    return KubeConfig.from_dict({"current-context": current, **lists})


def _anchor_paths(fields: dict[str, Any], folder: Path) -> None:
    """A path is relative to the file that holds it."""
    fields |= {key: str(folder / fields[key]) for key in _PATH_KEYS if fields.get(key)}
    if (plugin := fields.get("exec")) and os.sep in plugin["command"]:
        plugin["command"] = str(folder / plugin["command"])
