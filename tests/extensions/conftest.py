import pytest

import wavec as wv


@pytest.fixture(params=["cpu", "gfx942", "interpreter"])
def anywhere(request):
    """Launches on host memory run on the CPU, in the simulator, or in the interpreter."""
    if request.param == "cpu":
        yield request.param
    else:
        with wv.interpret() if request.param == "interpreter" else wv.simulate(request.param):
            yield request.param
