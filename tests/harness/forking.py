"""Child processes that start at once, since they are forked from one that has imported Scrapy."""

import multiprocessing
import os
import signal
import subprocess
import sys
from importlib import import_module
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

ROOT = Path(__file__).parents[2]

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.harness.preload"])


def python_path(*more):
    """Return a PYTHONPATH with which a new interpreter finds `tests`, whatever its folder."""
    paths = [ROOT, *more, os.environ.get("PYTHONPATH")]
    return os.pathsep.join(str(path) for path in paths if path)


class Child:
    """Calls `main(*args)` in a new process, and is watched and ended like a `subprocess.Popen`.

    The three streams are paths of files.
    """

    def __init__(self, main, *args, cwd=ROOT, stdin=os.devnull, stdout=os.devnull, stderr):
        with patch.dict(os.environ, PYTHONPATH=python_path()):
            forkserver.ensure_running()
        Path(stderr).touch()  # a test may read it before the child has opened it
        setup = (main, args, cwd, dict(os.environ), (stdin, stdout, stderr))
        self._process = _context.Process(target=_run, args=setup)
        self._process.start()
        self.pid, self.returncode = self._process.pid, None

    def poll(self):
        self.returncode = self._process.exitcode
        return self.returncode

    def wait(self, seconds=None):
        self._process.join(seconds)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self._process.name, seconds)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _run(main, args, cwd, environment, streams):
    import_module("tests.harness.preload")  # the server passes over an ImportError in silence
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, path in enumerate(streams):
        with open(path, "wb" if descriptor else "rb") as file:
            os.dup2(file.fileno(), descriptor)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    main(*args)
