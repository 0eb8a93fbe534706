"""Proves to the cluster who we are."""

import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import partial
from pathlib import Path

import httpx2
import trio
from lightkube.config.client_adapter import user_auth
from lightkube.config.models import User, UserExec

from phzproxy.kube.errors import KubeError
from phzproxy.kube.plugin import plugin_title, run_plugin
from phzproxy.limited_file import MIB, read_limited_text

TOKEN_FILE_SECONDS = 60.0
MAX_TOKEN_BYTES = MIB


def authentication(user: User) -> httpx2.Auth | None:
    """lightkube's own plug-in runner needs asyncio and refuses v1, so that part is ours."""
    if user.token_file:
        return _RenewedToken(partial(_read_token, Path(user.token_file)), TOKEN_FILE_SECONDS)
    if user.exec and not user.token:
        return _RenewedToken(partial(_plugin_token, user.exec), float("inf"))
    if user.token:
        _check_token(user.token, "its token")
    return user_auth(user)


class _RenewedToken(httpx2.Auth):
    """A bearer token that is fetched again when it is old or refused."""

    def __init__(self, fetch: Callable[[], Awaitable[str]], lifetime: float) -> None:
        self._fetch = fetch
        self._lifetime = lifetime
        self._token = ""
        self._good_until = -float("inf")

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if trio.current_time() < self._good_until:
            request.headers["Authorization"] = f"Bearer {self._token}"
            response = yield request
            if response.status_code != httpx2.codes.UNAUTHORIZED:
                return
            await _drop_body(response)
        self._token = await self._fetch()
        self._good_until = trio.current_time() + self._lifetime
        request.headers["Authorization"] = f"Bearer {self._token}"
        yield request


async def _drop_body(response: httpx2.Response) -> None:
    """Before it tries again, httpx reads a refusal to its end, however long that is."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    await response.stream.aclose()
    response.stream = httpx2.ByteStream(b"")


def _check_token(token: str, what: str) -> str:
    """The HTTP library's own refusal would quote the secret."""
    if not re.fullmatch("[!-~]+", token):
        raise KubeError(f"{what} is not one word of ASCII; give the token alone")
    return token


async def _read_token(path: Path) -> str:
    what = f"the Kubernetes token '{path}'"
    read = partial(read_limited_text, path, MAX_TOKEN_BYTES, "utf-8-sig", "replace")
    try:
        text = await trio.to_thread.run_sync(read, abandon_on_cancel=True)
    except OSError as error:
        raise KubeError(f"cannot read {what}: {error.strerror}") from None
    return _check_token(text.strip(), what)


async def _plugin_token(plugin: UserExec) -> str:
    return _check_token(await run_plugin(plugin), f"the token of {plugin_title(plugin)}")
