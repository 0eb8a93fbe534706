"""The start of a worker process: `python -m phzproxy.worker CHANNEL_FD LISTENER_FD...`."""

import contextlib
import ctypes
import gc
import resource
import signal
import socket
import sys

from phzproxy.imports import lasting_imports

_PR_SET_PDEATHSIG = 1
_WANTED_DESCRIPTORS = 16384


def main() -> None:
    _obey_only_the_control_process()
    _raise_descriptor_limit()
    channel, *listeners = (socket.socket(fileno=int(fd)) for fd in sys.argv[1:])
    for listener in listeners:
        listener.setblocking(False)
    with lasting_imports():
        import trio

        from phzproxy import ipc
        from phzproxy.worker.service import serve
    # Queries leave no cycles behind, and a full collection over a large cache is a long pause.
    gc.set_threshold(20_000, 20, 1000)

    async def run() -> None:
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(channel))
        await serve(ipc.Channel(stream), listeners)

    trio.run(run)


def _obey_only_the_control_process() -> None:
    # A terminal or systemd signals the whole group, but the control process runs the drain.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # The closed channel ends a sound worker; this also ends one that hangs.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = (
        _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(_WANTED_DESCRIPTORS, hard)
    )
    if soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


if __name__ == "__main__":
    main()
