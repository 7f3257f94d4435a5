"""NumPy's files, and what is made of arrays of any layout and range."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from hypotest.spec.data import Normalize
from tests.checks import find_note, raises
from tests.lab.data.files import FOLDERS, SORTED, assert_holds, get_split_arrays, make_random_splits, read, write

ARRAYS = (X, Y), (TEST_X, TEST_Y) = make_random_splits((3, 5, 6))


def saved(folder, images=lambda x: x, labels=lambda y: y, save=np.savez, **changes):
    arrays = {"x_train": images(X), "y_train": labels(Y), "x_test": images(TEST_X), "y_test": labels(TEST_Y)}
    save(folder / "data.npz", **arrays | changes)
    return folder / "data.npz"


def pixels(data):
    return data.train.inputs(torch.arange(len(data.train))).numpy()


SAME = {
    "plain": {},
    "compressed": {"save": np.savez_compressed},
    "channels last": {"images": lambda x: x.transpose(0, 2, 3, 1)},
    "Fortran order": {"images": np.asfortranarray},
    "levels as floats": {"images": lambda x: x.astype(np.float16)},
    "levels as big-endian integers": {"images": lambda x: x.astype(">i8")},
    "one-hot": {"labels": lambda y: np.eye(3)[y]},
    "a column of labels": {"labels": lambda y: y[:, None].astype(np.uint8)},
    "a row of labels": {"labels": lambda y: y[None]},
    "names": {"labels": lambda y: np.array(["ant", "bee", "cow"])[y]},
    "names as bytes": {"labels": lambda y: np.array([b"ant", b"bee", b"cow"])[y]},
    "more arrays": {"x_val": X, "y_val": Y, "class_names": np.array(["a"]), "meta": np.array({}), "ids_train": Y},
}


@pytest.mark.parametrize("form", SAME)
def test_one_data_set_however_it_is_saved(tmp_path, form):
    data = read(saved(tmp_path, **SAME[form]))
    assert_holds(data, ARRAYS)
    assert data.train.stored_inputs.dtype == torch.uint8 and data.value_kind == "zero_to_one"


@pytest.mark.parametrize(
    "names",
    [
        "X_train Y_train X_test Y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY testX testY",
        "Xtrain ytrain Xval yval",
        "train_set_x train_set_y test_set_x test_set_y",
        "x y x_test y_test",
    ],
)
def test_names_of_arrays_and_of_files(tmp_path, names):
    arrays = dict(zip(names.split(), (X, Y, TEST_X, TEST_Y), strict=True))
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    assert_holds(read(tmp_path), ARRAYS)
    np.savez(tmp_path / "all.npz", **arrays)
    assert_holds(read(tmp_path / "all.npz"), ARRAYS)


def test_a_file_for_each_split(tmp_path):
    np.savez(tmp_path / "train.npz", X, Y)
    np.savez(tmp_path / "test.npz", TEST_X, TEST_Y)
    with raises("ambiguous_array", "train.npz/arr_0", "image: NAME"):
        read(tmp_path)
    assert_holds(read(tmp_path, image="arr_0", label="arr_1"), ARRAYS)


def test_arrays_beside_class_folders_are_stray_files(tmp_path):
    np.savez(write(tmp_path, FOLDERS) / "train_features.npz", features=X, labels=Y)
    assert_holds(read(tmp_path), SORTED)


def test_undivided_arrays_keep_images_and_labels_together(tmp_path):
    np.savez(tmp_path / "all.npz", images=X, labels=Y)
    splits = get_split_arrays(read(tmp_path / "all.npz"))
    pairs = [(x.tobytes(), y) for split in splits for x, y in zip(*split, strict=True)]
    assert sorted(pairs) == sorted((x.tobytes(), y) for x, y in zip(X, Y, strict=True))
    assert sorted(splits[1][1]) == [0, 1, 2]


# How the images are saved, what `inputs` should give of the same 8-bit levels, and what kind of values those are.
RANGES = {
    "unit floats": (lambda x: x / 255, lambda x: x / 255, "zero_to_one"),
    "fractional levels": (lambda x: x * 0.9, lambda x: x * 0.9 / 255, "zero_to_one"),
    "16 bits": (lambda x: x * np.uint16(257), lambda x: x / 255, "zero_to_one"),
    "booleans": (lambda x: x > 99, lambda x: x > 99, "zero_to_one"),
    "0 and 1 in 8 bits": (lambda x: x // 128, lambda x: x // 128, "zero_to_one"),
    "greyscale": (lambda x: x[:, 0], lambda x: x[:, :1] / 255, "zero_to_one"),
    "one last channel": (lambda x: x[:, 0, :, :, None], lambda x: x[:, :1] / 255, "zero_to_one"),
    "volumes": (lambda x: x[:, None], lambda x: x[:, None] / 255, "zero_to_one"),
    "volumes, channels last": (
        lambda x: x.repeat(2, 1)[..., None],
        lambda x: x.repeat(2, 1)[:, None] / 255,
        "zero_to_one",
    ),
    "0 to 16": (lambda x: x / 16, lambda x: x / 16, "any_range"),
    "Hounsfield units": (lambda x: x * 4.0 - 1000, lambda x: x * 4.0 - 1000, "any_range"),
    "a table": (lambda x: x[:, 0, 0] * 1.0, lambda x: x[:, 0, 0], "any_range"),
    "standardised": (lambda x: (x / 255 - 0.45) / 0.22, lambda x: (x / 255 - 0.45) / 0.22, "normalized"),
    "mean subtracted": (lambda x: x - 120.0, lambda x: x - 120.0, "normalized"),
}


@pytest.mark.parametrize("kind", RANGES)
def test_ranges_and_ranks(tmp_path, kind):
    save, expect, values = RANGES[kind]
    data, expected = read(saved(tmp_path, save)), expect(X).astype(float)
    assert (data.value_kind, data.shape, pixels(data).dtype) == (values, expected.shape[1:], np.float32)
    assert_allclose(pixels(data), expected, rtol=1e-6)
    channels = expected.swapaxes(0, 1).reshape(data.shape[0], -1)
    mean, std = (0, 1) if values == "normalized" else (channels.mean(1), channels.std(1))
    found = data.resolve_normalization(None)
    assert len(found.mean) == len(found.std) == data.shape[0]
    assert_allclose(found.mean, mean, rtol=1e-5)
    assert_allclose(found.std, std, rtol=1e-5)


def test_a_small_spread_around_a_large_mean(tmp_path):
    data = read(saved(tmp_path, lambda x: x[:, 0, 0] % 2 + 2.0**23))
    assert_allclose(data.resolve_normalization(None).std, (X[:, 0, 0] % 2).std(0))


def test_nothing_is_normalised_twice(tmp_path):
    data = read(saved(tmp_path, lambda x: x / 127.5 - 1))
    find_note(data.notes, "already_normalized")
    assert (
        data.resolve_normalization("none")
        == data.resolve_normalization(Normalize(mean=(0,), std=(1,)))
        == data.resolve_normalization(None)
    )
    with raises("already_normalized", "normalize") as caught:
        data.resolve_normalization(Normalize(mean=(0.5,), std=(0.5,)))
    assert caught.value.remedy


def test_large_moments_suit_a_table_but_not_pixels(tmp_path):
    given = Normalize(mean=(125.0,), std=(60.0,))
    assert read(saved(tmp_path, lambda x: x[:, 0, 0] * 1.0)).resolve_normalization(given).mean == (125,) * 6
    with raises("normalize_in_pixel_levels"):
        read(saved(tmp_path)).resolve_normalization(given)


@pytest.mark.parametrize("scale", [np.uint8(1), 1 / 255])
def test_channels(tmp_path, scale):
    luma = np.einsum("c,nchw->nhw", [0.299, 0.587, 0.114], X)[:, None] / 255
    assert_allclose(pixels(read(saved(tmp_path, lambda x: x * scale), channels=1)), luma, atol=0.51 / 255)
    assert_allclose(pixels(read(saved(tmp_path, lambda x: x[:, 0] * scale), channels=3)), X[:, [0] * 3] / 255, 1e-6)


def test_doubtful_data_is_noted(tmp_path):
    assert read(saved(tmp_path)).notes == ()
    find_note(read(saved(tmp_path, labels=lambda y: y + 1)).notes, "labels_above_zero", 1)
    find_note(read(saved(tmp_path, x_test=X, y_test=Y)).notes, "test_equals_train")


BROKEN = [
    ({"x_test": TEST_X.astype(object)}, "pickled_array", ["x_test.npy"]),
    (
        {"x_test": np.where(np.arange(4)[:, None, None, None] == 2, np.nan, TEST_X)},
        "non_finite_input",
        ["x_test.npy", "row 3"],
    ),
    ({"x_test": TEST_X[..., :5]}, "split_shape_mismatch", ["x_test.npy", "(3, 5, 5)"]),
    ({"x_test": TEST_X / 99 - 1}, "split_scale_mismatch", ["x_test.npy", "0 to 255", "-1"]),
    ({"x_test": np.array(["a.png"] * 4)}, "unsupported_array", ["x_test.npy", "<U5"]),
    ({"y_test": TEST_Y[:3]}, "label_count_mismatch", ["x_test.npy", "3 labels", "(4, 3, 5, 6)"]),
    ({"y_test": np.array([1, -1, 1, 1])}, "invalid_label", ["y_test.npy", "row 2", "-1"]),
    ({"y_test": np.array([[0, 1, 0], [1, 1, 0]] * 2)}, "invalid_label", ["y_test.npy", "row 2", "1, 1, 0", "one-hot"]),
    ({"y_test": np.full((4, 2), 0.5)}, "invalid_label", ["y_test.npy", "row 1", "0.5, 0.5", "one-hot"]),
    ({"train_images": X}, "ambiguous_array", ["data.npz", "train_images, x_train"]),
]


@pytest.mark.parametrize(("changes", "code", "facts"), BROKEN, ids=range(len(BROKEN)))
def test_broken_arrays(tmp_path, changes, code, facts):
    with raises(code, *facts) as caught:
        read(saved(tmp_path, **changes))
    assert caught.value.remedy


def test_a_damaged_file(tmp_path):
    file = saved(tmp_path)
    file.write_bytes(file.read_bytes().replace(X.tobytes()[:9], bytes(9)))
    with raises("file_unreadable", "x_train.npy", "Bad CRC") as caught:
        read(file)
    assert caught.value.remedy


def test_a_table_has_no_size(tmp_path):
    with raises("data_not_images", "size", "channels", "(6,)", "reshape"):
        read(saved(tmp_path, lambda x: x[:, 0, 0]), size=(28,))
