import tracemalloc

import numpy as np
import pytest
from PIL import Image

from gridbeat.errors import InputError
from gridbeat.npu.graph import Signature
from gridbeat.samples.loading import load_samples, load_spikes

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 8, 3), np.uint8)
NCHW = Signature("image", (3, 6, 8), "float32")


def values(path, signature=NCHW, **scaling):
    return np.asarray(load_samples(path, [signature], **scaling).x["image"])


@pytest.fixture
def folder(tmp_path):
    for index, image in enumerate(PIXELS):
        Image.fromarray(image).save(tmp_path / f"{index}.{'PNG' if index else 'png'}")
    (tmp_path / "._0.png").write_text("a Mac's resource fork")
    (tmp_path / "labels.txt").write_text("cat")
    return tmp_path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_archive_reads_as_numpy_reads_it_in_any_order(tmp_path, save, order):
    save(tmp_path / "s.npz", x=np.asarray(PIXELS, order=order), y=np.eye(4)[[2, 0, 1, 3]])
    samples = load_samples(tmp_path / "s.npz", [Signature("image", (6, 8, 3), "uint8")])
    for index in 2, -1, slice(1, 3), slice(None, None, -2), slice(9, 12), 0:
        np.testing.assert_array_equal(samples.x["image"][index], PIXELS[index])
    assert samples.labels.tolist() == [2, 0, 1, 3]
    assert (len(samples.first(3)), samples.first(3).labels.tolist()) == (3, [2, 0, 1])


def test_ten_times_the_samples_takes_no_more_memory(tmp_path):
    def peak(count):
        np.savez_compressed(tmp_path / "s.npz", x=np.ones((count, 100, 100, 3)))
        tracemalloc.start()
        x = load_samples(tmp_path / "s.npz", [Signature("image", (3, 100, 100), "float32")], std=[2]).x["image"]
        assert sum(float(x[index].sum()) for index in range(count)) == count * 15000
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(200) < 1.2 * peak(20)


def test_images_are_scaled_by_channel_and_laid_out_for_the_model(folder):
    expected = ((PIXELS - np.float32([1, 2, 3])) / np.float32([4, 5, 6])).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(values(folder, mean=[1, 2, 3], std=[4, 5, 6]), expected, strict=True)
    assert "labels.txt" in load_samples(folder, [NCHW]).notes[0]


def test_unscaled_pixels_for_a_float_model_get_a_warning(folder):
    assert "--mean and --std" in load_samples(folder, [NCHW]).warnings[0]
    assert load_samples(folder, [NCHW], std=[255]).warnings == []


def test_scaling_meant_for_pixels_up_to_one_is_refused_with_the_right_numbers(folder):
    with pytest.raises(InputError, match=r"give --mean 123\.675,116\.28,103\.53 --std 58\.395,57\.12,57\.375"):
        values(folder, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])


def test_a_quantised_model_gets_pixels_in_its_own_type(folder):
    np.testing.assert_array_equal(values(folder, Signature("image", (6, 8, 3), "uint8")), PIXELS)
    signed = Signature("image", (6, 8, 3), "int8")
    np.testing.assert_array_equal(values(folder, signed), PIXELS.astype(int) - 128)
    with pytest.raises(InputError, match="leave out --mean"):
        values(folder, signed, mean=[127.5], std=[127.5])


def test_a_photograph_is_turned_upright_and_gives_unknown_sizes(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held on its side
    Image.new("RGB", (8, 6), "white").save(tmp_path / "a.jpg", exif=exif)
    assert values(tmp_path / "a.jpg", Signature("image", (3, -1, -1), "float32")).shape == (1, 3, 8, 6)


def test_a_sixteen_bit_image_is_scaled_and_resized(tmp_path):
    Image.fromarray(np.full((20, 30), 0x4000, np.uint16)).save(tmp_path / "a.png")
    grey = values(tmp_path / "a.png", Signature("image", (1, 4, 5), "float32"))
    np.testing.assert_array_equal(grey, np.full((1, 1, 4, 5), 64))


def test_a_broken_image_is_named_when_it_is_reached(folder):
    (folder / "2.PNG").write_bytes((folder / "2.PNG").read_bytes()[:60])
    with pytest.raises(InputError, match=rf"^{folder}: image 2\.PNG cannot be decoded"):
        values(folder)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "s.npz", x=np.array([Trap()]))
    with pytest.raises(InputError, match="pickled"):
        values(tmp_path / "s.npz")


@pytest.mark.parametrize("name", ["s.npy", "s.npz"])
def test_a_file_cut_or_damaged_anywhere_loads_or_is_refused_by_name(tmp_path, name):
    path = tmp_path / name
    (np.save if name == "s.npy" else np.savez_compressed)(path, PIXELS[:1])
    whole = path.read_bytes()
    for length in range(0, len(whole), 5):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=name):
            values(path)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x5B]) + whole[place + 1 :])
        try:
            assert values(path).shape == (1, 3, 6, 8)
        except InputError as error:
            assert name in str(error)


def test_an_absurd_declared_shape_is_refused_without_allocating_it(tmp_path):
    with (tmp_path / "s.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3, 6, 8)})
    with pytest.raises(InputError, match="cut short"):
        values(tmp_path / "s.npy")


@pytest.mark.parametrize("labels", [[1, 2], ["a", "b", "c", "d"], [0.5, 1, 2, 3], [np.inf, 1, 2, 3]])
def test_labels_must_be_a_class_for_each_sample(tmp_path, labels):
    np.savez(tmp_path / "s.npz", x=PIXELS, y=labels)
    with pytest.raises(InputError, match="each of the 4 samples"):
        values(tmp_path / "s.npz")


def test_an_array_that_may_be_the_labels_is_pointed_out(tmp_path):
    np.savez(tmp_path / "x.npz", x=PIXELS, labels=np.arange(4))
    assert "'labels'" in load_samples(tmp_path / "x.npz", [NCHW]).notes[0]
    np.savez(tmp_path / "x.npz", pictures=PIXELS)
    assert not load_samples(tmp_path / "x.npz", [NCHW]).notes


@pytest.mark.parametrize("step", [(3, 6, 8), (144,)])
def test_a_lone_sample_of_spikes_keeps_its_label_and_all_its_steps(tmp_path, step):
    np.savez(tmp_path / "x.npz", x=np.ones((5, *step), bool), y=2)
    samples = load_spikes(tmp_path / "x.npz", [NCHW]).first(1)
    assert (samples.x["image"].shape, samples.labels.tolist()) == ((1, 5, *step), [2])
