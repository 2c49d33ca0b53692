import json
import os

import pytest

import dispatch
from tests.hardware.machines import WITH_CUBINS, is_virtual
from tests.support.virtual import in_child


def why_no_gpu():
    try:
        dispatch.devices()
    except dispatch.NoDeviceError as error:
        return str(error)
    return None


@pytest.fixture(scope="session")
def no_gpu():
    return in_child(why_no_gpu, gpus="real")


@pytest.fixture(scope="session", autouse=True)
def bundles_for_a_virtual_machine():
    """As if `fatbin vgpu` had been given each with --bundle."""
    if is_virtual():
        os.environ["FATBIN_VGPU_BUNDLES"] = json.dumps(list(map(str, WITH_CUBINS)))


@pytest.fixture(autouse=True)
def skip_without_a_gpu(request):
    if request.node.get_closest_marker("gpu") and (why := request.getfixturevalue("no_gpu")):
        pytest.skip(why)
