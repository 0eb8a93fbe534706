"""Runs a kubeconfig's exec plug-in for the token that it prints."""

import json
import os
from subprocess import DEVNULL, PIPE

import trio
from lightkube.config.models import UserExec

from phzproxy.kube.errors import KubeError
from phzproxy.limited_file import MIB

MAX_OUTPUT_BYTES = MIB


def plugin_title(plugin: UserExec) -> str:
    return f"the kubeconfig's exec plug-in {plugin.command!r}"


async def run_plugin(plugin: UserExec) -> str:
    what = plugin_title(plugin)
    process = await _start(plugin)
    printed, complaints = await _output_of(process)
    if max(len(printed), len(complaints)) > MAX_OUTPUT_BYTES:
        raise KubeError(
            f"{what} printed over {MAX_OUTPUT_BYTES // MIB} MiB; use one that gives only a token"
        )
    if process.returncode:
        said = complaints.decode(errors="replace").strip()[-300:]
        raise KubeError(f"{what} ended with status {process.returncode}: {said}")
    try:
        token = json.loads(printed)["status"]["token"]
    except (ValueError, KeyError, TypeError, RecursionError):
        token = None
    if not isinstance(token, str):
        raise KubeError(f"{what} printed no token; use one that gives status.token")
    return token


async def _start(plugin: UserExec) -> trio.Process:
    request = {
        "apiVersion": plugin.apiVersion,
        "kind": "ExecCredential",
        "spec": {"interactive": False},
    }
    variables = {variable.name: variable.value for variable in plugin.env or []}
    try:
        return await trio.lowlevel.open_process(
            [plugin.command, *(plugin.args or [])],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
        )
    except OSError as error:
        raise KubeError(
            f"cannot run {plugin_title(plugin)}: {error.strerror}; install it"
        ) from None
    except ValueError as error:
        raise KubeError(f"cannot run {plugin_title(plugin)}: {error}; mend its entry") from None


async def _output_of(process: trio.Process) -> tuple[bytearray, bytearray]:
    """Return stdout and stderr once the process ends. It is killed if either passes the limit."""

    async def collect(stream: trio.abc.ReceiveStream | None, output: bytearray) -> None:
        assert stream
        async with stream:
            async for chunk in stream:
                output += chunk
                if len(output) > MAX_OUTPUT_BYTES:
                    nursery.cancel_scope.cancel()

    printed, complaints = bytearray(), bytearray()
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(collect, process.stdout, printed)
            nursery.start_soon(collect, process.stderr, complaints)
            await process.wait()
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
    return printed, complaints
