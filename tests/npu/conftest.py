import pytest
from support.onnx_models import Net
from support.tflite_models import Lite


@pytest.fixture
def net(tmp_path):
    return Net(tmp_path)


@pytest.fixture
def lite(tmp_path):
    return Lite(tmp_path)
