"""Samples for each model in the data folder, prepared as its makers prepare them."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WORDS = [
    "invoice",
    "total",
    "street",
    "number",
    "quantity",
    "delivery",
    "Monday",
    "kitchen",
    "balance",
    "platform",
    "2048",
    "Limited",
    "weather",
]


def _resized(images, height, width):
    return np.stack([np.asarray(Image.fromarray(image).resize((width, height), Image.BILINEAR)) for image in images])


def _planes(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)


def _signed(images):
    return (images.astype(np.int16) - 128).astype(np.int8)


def rendered_text(count):
    """Lines of text, every other one upside down."""
    random, lines = np.random.default_rng(0), []
    for index in range(count):
        image = Image.new("RGB", (192, 48), tuple(random.integers(200, 256, 3).tolist()))
        font = ImageFont.load_default(int(random.integers(24, 36)))
        ImageDraw.Draw(image).text(
            (4, 4), " ".join(random.choice(WORDS, 2)), tuple(random.integers(0, 70, 3).tolist()), font
        )
        lines.append(np.asarray(image.rotate(180 * (index % 2))))
    return np.stack(lines)


def samples_for(data, model, count):
    def stored(name):
        x = np.load(data / "inputs" / f"{name}.npz")["x"]
        return x[:: max(len(x) // count, 1)][:count]

    random = np.random.default_rng(0)
    recipes = {
        "kws": lambda: stored("kws_1000"),
        "vww_int8": lambda: _signed(stored("person_100")),
        "vww_tflite2onnx": lambda: _planes(stored("person_100")) / 255,
        "person_detect": lambda: _signed(np.rint(stored("person_100") @ [[0.299], [0.587], [0.114]])),
        "resnet8_int8": lambda: _signed(stored("cifar10_100")),
        "resnet8": lambda: stored("cifar10_100").astype(np.float32),
        "ad01": lambda: random.integers(-128, 128, (count, 640), np.int8),
        "mobilenet_v2_int8": lambda: stored("imagenet_100"),
        "mobilenet_v1": lambda: _resized(stored("imagenet_100"), 128, 128),
        ("mobilenet_v2", "efficientnet"): lambda: _planes(stored("imagenet_100")) / 127.5 - 1,
        "mnist": lambda: stored("mnist_1000")[:, None].astype(np.float32) / 255,
        "eegnet": lambda: stored("eeg_100"),
        "fastestdet": lambda: _planes(_resized(stored("imagenet_100"), 352, 352)[..., ::-1]) / 255,
        "ultraface": lambda: (_planes(_resized(stored("person_100"), 240, 320)) - 127) / 128,
        "retinaface": lambda: _planes(
            _resized(stored("imagenet_100"), 640, 640)[..., ::-1] - np.float32([104, 117, 123])
        ),
        "deeplab": lambda: _resized(stored("imagenet_100"), 513, 513),
        "ppocr": lambda: _planes(rendered_text(count)) / 127.5 - 1,
        "mujoco": lambda: random.normal(0, 0.3, (count, 48)).astype(np.float32),
    }
    return next(recipe for start, recipe in recipes.items() if model.startswith(start))()
