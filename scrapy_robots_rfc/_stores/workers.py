"""Worker ids from which a process on the same machine can tell that a worker has died."""

import os
import platform
import secrets
import zlib
from functools import cache


@cache
def _pid_scope() -> str:
    """Name the processes whose ids mean the same as ours. A container has ids of its own."""
    try:
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        namespace = ""
    return f"{zlib.crc32(ascii((platform.node(), namespace)).encode()):08x}"


def new_worker() -> str:
    return f"{_pid_scope()}-{os.getpid()}-{secrets.token_hex(4)}"


def is_dead(worker: str) -> bool:
    """Whether a worker's process is surely gone. In doubt, it lives."""
    scope, _, rest = worker.partition("-")
    # On Windows, signal 0 is no harmless question.
    if os.name != "posix" or scope != _pid_scope():
        return False
    try:
        if (pid := int(rest.partition("-")[0])) != os.getpid():
            os.kill(pid, 0)
    except (OSError, OverflowError, ValueError) as error:
        return isinstance(error, ProcessLookupError)
    return False
