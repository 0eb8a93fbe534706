"""For tests that run in trio."""

import functools

import trio


def in_trio(test):
    @functools.wraps(test)
    def run(**fixtures):
        trio.run(functools.partial(test, **fixtures))

    return run


async def until(condition, timeout=20):
    with trio.fail_after(timeout):
        while not condition():
            await trio.sleep(0.01)
