"""The seeds of the random kernels."""

import os


def seeds(count):
    """The first `count`, or those that WAVEC_TEST_SEEDS names, as in 0:500."""
    return range(*map(int, os.environ.get("WAVEC_TEST_SEEDS", f"0:{count}").split(":")))
