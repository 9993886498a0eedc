import pytest


def slow(*values, **options):
    """A case of `parametrize` that the default run leaves out, and that `.ci/run` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def slow_but(quick, cases):
    """Return `cases`, with all that are not in `quick` marked as slow."""
    return [case if case in quick else slow(case) for case in cases]
