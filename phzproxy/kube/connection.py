"""JSON over HTTPS to one cluster. Importing this is slow and needs the extra."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2
from lightkube import ConfigError
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.models import User

from phzproxy import __version__
from phzproxy.kube.credentials import authentication
from phzproxy.kube.errors import KubeError
from phzproxy.kube.kubeconfig import find_cluster
from phzproxy.limited_file import MIB

MAX_EVENT_BYTES = 64 * MIB
MAX_REPLY_BYTES = 256 * MIB
CONNECT_SECONDS = 5.0
# Longer than a candidate's pause, which spares the API a TLS handshake for each poll.
IDLE_SECONDS = 60.0


class Connection:
    """Plain JSON, since lightkube's models lose unknown fields and its watch needs asyncio."""

    def __init__(self, kubeconfig: Path | None) -> None:
        source, read = find_cluster(kubeconfig)
        try:
            config = read().get()
            assert config, "get() raises unless it is given a default"
            user = config.user or User()
            self._http = httpx2.AsyncClient(
                base_url=config.cluster.server,
                verify=verify_cluster(config.cluster, user, config.abs_file),
                auth=authentication(user),
                headers={"User-Agent": f"phzproxy/{__version__}"},
                timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
                limits=httpx2.Limits(keepalive_expiry=IDLE_SECONDS),
            )
        except (ConfigError, KubeError, OSError) as error:
            raise KubeError(f"cannot use {source}: {error}") from None
        except Exception as error:
            # A parser's own text may quote a line that holds a token.
            raise KubeError(
                f"cannot use {source}: it is malformed ({type(error).__name__}); "
                "check it with `kubectl config view`"
            ) from None
        self.server = config.cluster.server
        self.namespace = config.namespace.strip()

    async def send(self, method: str, path: str, query: Mapping[str, str], body: object) -> Any:
        with self._failures():
            async with self._http.stream(method, path, params=query, json=body) as response:
                await self._check(response)
                return json.loads(await self._read(response))

    async def stream(
        self,
        path: str,
        query: Mapping[str, str],
        on_open: Callable[[], None],
        on_object: Callable[[Any], None],
    ) -> None:
        with self._failures():
            async with self._http.stream("GET", path, params=query) as response:
                await self._check(response)
                on_open()
                # aiter_lines would also split at U+2028, which any annotation may hold.
                rest = bytearray()
                async for chunk in response.aiter_bytes():
                    rest += chunk
                    if b"\n" in chunk:
                        *lines, rest = rest.split(b"\n")
                        for line in filter(None, lines):
                            on_object(json.loads(line))
                    self._limit("an event", len(rest), MAX_EVENT_BYTES)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _check(self, response: httpx2.Response) -> None:
        if response.is_success:
            return
        body = await self._read(response)
        try:
            message = json.loads(body)["message"]
        except (ValueError, KeyError, TypeError):
            message = f"HTTP {response.status_code} {response.reason_phrase}"
        raise KubeError(message, response.status_code)

    async def _read(self, response: httpx2.Response) -> bytearray:
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            self._limit("a reply", len(body), MAX_REPLY_BYTES)
        return body

    def _limit(self, what: str, size: int, most: int) -> None:
        if size > most:
            raise KubeError(
                f"{self.server} sent {what} of over {most:,} bytes; is it a Kubernetes API?"
            )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise KubeError(f"no answer from {self.server}: {cause}") from None
        except (json.JSONDecodeError, UnicodeDecodeError):
            raise KubeError(f"{self.server} sent no JSON; is it a Kubernetes API?") from None
