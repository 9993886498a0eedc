import pytest


def slow(*values, **options):
    """A case of `parametrize` that the default run leaves out, and that `.ci/run` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)
