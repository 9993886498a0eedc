"""Runs the cases of a benchmark that are named on the command line, or all of them."""

# ruff: noqa: E402  (the path must be set before the tests load)

import argparse
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import cached_property
from importlib import import_module
from pathlib import Path

# The benchmarks use the servers of this checkout's tests. The checkout then goes to the end of the
# path, so that PYTHONPATH can name another version of the add-on to measure.
sys.path.insert(0, str(Path(__file__).parents[1]))
import_module("tests")
sys.path.append(sys.path.pop(0))

from tests.harness.crowd import Crowd
from tests.harness.processes import Process


class Bench:
    """Owns the sites, the folder and the processes of one case."""

    def __init__(self, stack):
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    @cached_property
    def crowd(self):
        """Made on first use, since its thread would never end if a virtual clock set its timers."""
        return self.stack.enter_context(closing(Crowd()))

    def launch(self, *args, **options):
        process = Process(self.folder, *args, **options)
        self.stack.callback(process.kill)
        return process


def main(description, *cases):
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(by_name))
    names = parser.parse_args().names or by_name
    if unknown := set(names) - set(by_name):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    for name in names:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        with ExitStack() as stack:
            for line in by_name[name](Bench(stack)):
                print(f"  {line}", flush=True)
