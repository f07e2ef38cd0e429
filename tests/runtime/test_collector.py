import gc

import pytest

import wavec as wv
from tests.runtime.kernels import BM, product


@pytest.mark.parametrize("running", [True, False])
def test_a_failed_compilation_leaves_the_collector_as_it_was(running):
    (gc.enable if running else gc.disable)()
    try:
        with pytest.raises(wv.ConfigError, match="multiple of 16"):
            product().compile("gfx942", wv.Config({BM: 24}))
        assert gc.isenabled() == running
    finally:
        gc.enable()
