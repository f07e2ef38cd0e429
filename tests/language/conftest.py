from tests.extensions.conftest import anywhere as anywhere
