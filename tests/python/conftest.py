"""BERTH_TEST_BACKEND selects the back end, as for the C++ conformance tests."""

import pytest
from support import devices

import berth


@pytest.fixture
def service():
    with berth.Service(devices(2, "64MiB")) as started:
        yield started
