"""Other people's test data, which stays outside the project."""

import os
import tarfile
from functools import cache
from pathlib import Path

import pytest


def data_file(name):
    folder = os.environ.get("ROBOTS_TEST_DATA")
    if not folder:
        pytest.skip("needs ROBOTS_TEST_DATA")
    return Path(folder, name)


@cache
def real_files():
    with tarfile.open(data_file("real-robots.tar.gz")) as archive:
        return {m.name: archive.extractfile(m).read() for m in archive if m.isfile()}
