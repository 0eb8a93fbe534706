"""Writing log lines from a thread, so that a reader that stalls cannot stop the daemon."""

import logging
import os
import select
import threading
import time
from collections import deque
from contextlib import suppress

log = logging.getLogger(__name__)

MAX_QUEUED_LINES = 20_000
_LINES_BETWEEN_YIELDS = 32
_PATIENCE_AT_EXIT = 1.0


class LogQueue:
    """A stream for a `StreamHandler`. O_NONBLOCK is no option: others share the descriptor."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lines: deque[bytes] = deque()
        self._dropped = 0
        self._is_writing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def write(self, line: str) -> None:
        with self._changed:
            if len(self._lines) >= MAX_QUEUED_LINES:
                self._dropped += 1
                return
            self._lines.append(line.encode(errors="backslashreplace"))
            self._changed.notify_all()
        if len(self._lines) % _LINES_BETWEEN_YIELDS == _LINES_BETWEEN_YIELDS - 1:
            # A busy worker would otherwise never let the thread have the interpreter lock.
            time.sleep(1e-6)

    def drain(self) -> None:
        """Wait a moment for the lines to go out."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._lines or self._is_writing), _PATIENCE_AT_EXIT)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._lines)
                self._is_writing = True
                chunk = self._lines.popleft()
                # A pipe keeps this much together when several processes write to it.
                while self._lines and len(chunk) + len(self._lines[0]) <= select.PIPE_BUF:
                    chunk += self._lines.popleft()
                dropped = 0
                if not self._lines:
                    dropped, self._dropped = self._dropped, 0
            self._send(chunk)
            if dropped:
                log.error("%d log lines were lost, as stderr was not read in time", dropped)

    def _send(self, chunk: bytes) -> None:
        # With the reader gone for good, there is nobody to tell.
        with suppress(OSError):
            while chunk:
                try:
                    chunk = chunk[os.write(self._fd, chunk) :]
                except BlockingIOError:
                    select.select([], [self._fd], [])
