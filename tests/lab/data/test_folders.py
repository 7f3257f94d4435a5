import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from PIL import Image

from tests.checks import codes, find_note, raises, states
from tests.lab.data.files import (
    FOLDERS,
    SORTED,
    assert_holds,
    class_folders,
    get_split_arrays,
    png,
    read,
    tarred,
    under,
    without,
    write,
    zipped,
)
from tests.lab.toys import encoded

TRAIN, TEST = class_folders(0), class_folders(1)
RGB = np.random.default_rng(0).integers(0, 256, (12, 18, 3), np.uint8)
GREY = RGB[..., 0]
STRAY = {
    "README.txt": b"",
    "logo.png": encoded(RGB),
    "train/ant/Thumbs.db": b"",
    "train/ant/._0.png": b"",
    "train/.ipynb_checkpoints/0.png": encoded(RGB),
    "train/annotations/boxes.xml": b"",
    "figures/loss.png": encoded(RGB),
    "LICENSE": b"MIT",
    "raw.zip": b"",
}
LAYOUTS = {
    "plain": FOLDERS,
    "stray files": FOLDERS | STRAY,
    "wrapped": under("archive/train_v2", FOLDERS),
    "doubled": under("seg_train/seg_train", TRAIN) | under("seg_test/seg_test", TEST),
    "capitals": {name.upper(): content for name, content in FOLDERS.items()},
    "no suffixes": {name.removesuffix(".png"): content for name, content in FOLDERS.items()},
    "validation for test": under("Training", TRAIN) | under("val", TEST),
    "test before validation": FOLDERS | under("valid", TRAIN) | under("test_v2", TRAIN),
    "unlabelled test": under("train", TRAIN) | under("val", TEST) | {"test/1.png": encoded(RGB)},
    "test of unknown class": under("train", TRAIN) | under("val", TEST) | {"test/unknown/1.png": encoded(RGB)},
    "splits within classes": {"{1}/{0}/{2}".format(*name.split("/")): content for name, content in FOLDERS.items()},
    "zip": {"pets.zip": zipped(under("pets", FOLDERS | STRAY))},
    "tar": {"pets.tgz": tarred(dict(reversed(FOLDERS.items())))},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_back_the_images_and_labels_in_order(tmp_path, layout):
    assert_holds(read(write(tmp_path, LAYOUTS[layout])), SORTED)


def test_what_is_skipped_is_noted_without_paths(tmp_path):
    notes = read(write(tmp_path, FOLDERS | STRAY)).notes
    assert codes(notes) == ["classes_numbered_by_name", "files_skipped"]
    assert states(notes[0], '"ant" is 0, "bee" is 1, "cow" is 2')
    assert states(notes[1], "7 files", ".db, .png, .txt, .xml, .zip and 1 more")
    assert not any("/" in note or tmp_path.name in note for note in notes)


@pytest.mark.parametrize(
    "names", [("1", "10", "2"), ("Zebra", "_other", "ant"), ("a", "a b", "ä"), ("car", "test tube", "train")]
)
def test_classes_are_sorted_as_text_as_torchvision_does(tmp_path, names):
    files = under("train", class_folders(0, names)) | under("test", class_folders(1, names))
    assert_holds(read(write(tmp_path, files)), SORTED)
    assert read(tmp_path / "train", test_share=0.5).num_outputs == 3


def test_a_test_split_of_some_classes_keeps_the_training_numbers(tmp_path):
    data = read(write(tmp_path, without(FOLDERS, "test/ant") | {"train/bat": None}))
    assert (data.classes.tolist(), data.splits["test"].labels.tolist()) == ([0, 2, 3], [2, 3])
    find_note(data.notes, "empty_class_folders", "bat")


def test_links_are_followed_but_not_in_circles(tmp_path):
    write(tmp_path, under("data/train", TRAIN) | under("elsewhere", TEST))
    (tmp_path / "data/test").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/train/ant/up").symlink_to(tmp_path)
    assert_holds(read(tmp_path / "data"), SORTED)


def test_undivided_folders_are_divided_class_by_class_and_always_alike(tmp_path):
    sizes = {"bus": 10, "car": 5, "tram": 1}
    files = {
        f"{name}/{n}.png": encoded(np.full((2, 2), 10 * k + n, np.uint8))
        for k, name in enumerate(sizes)
        for n in range(sizes[name])
    }
    data = read(write(tmp_path, files))
    (train, train_labels), (test, labels) = ((x[:, 0, 0, 0], y) for x, y in get_split_arrays(data))
    # RandomState(0) permutes ten as 2 8 4 ..., and then five as 1 ...
    assert test.tolist() == [2, 8, 11] and sorted([*train, *test]) == [*range(15), 20]
    assert_equal((train // 10, test // 10), (train_labels, labels))
    find_note(data.notes, "test_split_drawn", "3 of 16")
    assert np.bincount(read(tmp_path, test_share=0.8).splits["test"].labels).tolist() == [8, 4]


def first_two(tmp_path, first, second=None, **options):
    files = {
        f"{split}/{name}/0.png": it
        for split in ("train", "test")
        for name, it in (("a", first), ("b", second or first))
    }
    data = read(write(tmp_path, files), **options)
    return get_split_arrays(data)[0][0], data.notes


def turned(pixels):
    """As a camera on its side stores it: orientation 6 is to be turned clockwise."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(pixels), exif=exif)


PLANES = RGB.transpose(2, 0, 1)
LUMA = (RGB @ [0.299, 0.587, 0.114])[None]


@pytest.mark.parametrize(
    ("files", "options", "expected", "note"),
    [
        ([encoded(GREY), encoded(GREY, "LA")], {}, [GREY[None]] * 2, ("transparency_dropped", "2 images")),
        ([encoded(RGB, "RGBA"), encoded(RGB, kind="BMP")], {}, [PLANES] * 2, ("transparency_dropped",)),
        ([encoded(GREY), encoded(RGB, "CMYK", "TIFF")], {}, [[GREY] * 3, PLANES], ("decoded_as_colour", "2 images")),
        ([encoded(RGB, kind="WEBP", lossless=True), encoded(GREY, "P", "GIF")], {}, [PLANES, [GREY] * 3], None),
        ([encoded(GREY)], {"channels": 3}, [[GREY] * 3] * 2, ("decoded_as_colour", "4 images")),
        ([encoded(RGB), encoded(GREY)], {"channels": 1}, [LUMA, GREY[None]], ("decoded_as_greyscale", "2 images")),
        ([encoded(RGB), turned(RGB)], {}, [PLANES] * 2, ("exif_orientation_applied", "2 images")),
        ([encoded(GREY * np.uint16(257)), encoded(GREY)], {}, [GREY[None] / 255] * 2, ""),
        ([encoded(GREY * np.uint16(257), kind="PPM")], {}, [GREY[None] / 255] * 2, ""),
    ],
    ids=["grey", "alpha", "grey and CMYK", "WebP and palette", "to colour", "to grey", "EXIF", "16 and 8 bits", "PGM"],
)
def test_kinds_of_image(tmp_path, files, options, expected, note):
    images, notes = first_two(tmp_path, *files, **options)
    assert images.shape == np.shape(expected)
    if note:
        find_note(notes, *note)
    assert_allclose(images, expected, atol=0.51 if images.dtype == np.uint8 else 1e-6)


# Sizes are Pillow's (width, height), and boxes (left, top, right, bottom), by the arithmetic of torchvision's
# Resize (the longer side is cut to a whole number) and CenterCrop (half pixels are rounded to even).
@pytest.mark.parametrize(
    ("options", "resized", "box"),
    [
        ({"size": (7,)}, (10, 7), (2, 0, 9, 7)),
        ({"size": (6,), "resize": 8}, (12, 8), (3, 1, 9, 7)),
        ({"size": (4, 9)}, (9, 6), (0, 1, 9, 5)),
        ({"size": (24,), "interpolation": "bicubic"}, (36, 24), (6, 0, 30, 24)),
        ({"size": (5, 4), "resize": "stretch"}, (4, 5), None),
    ],
)
def test_resizing(tmp_path, options, resized, box):
    kind = Image.Resampling[options.get("interpolation", "bilinear").upper()]
    expected = np.asarray(Image.fromarray(RGB).resize(resized, kind).crop(box)).transpose(2, 0, 1)
    images, notes = first_two(tmp_path / "folder", encoded(RGB), **options)
    assert_equal(images[0], expected)
    find_note(notes, "images_resized")
    np.savez(tmp_path / "a.npz", x_train=[RGB] * 2, y_train=[0, 1], x_test=[RGB] * 2, y_test=[0, 1])
    assert_equal(get_split_arrays(read(tmp_path / "a.npz", **options))[0][0], images)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(8, 6), (8, 6), (8, 6), (30, 30)], (8, 6)),
        ([(5, 9), (20, 7), (8, 8), (30, 30)], (7, 7)),
        ([(300, 400), (300, 400), (300, 400), (400, 300)], (224, 224)),
    ],
)
def test_mixed_sizes_get_one_that_the_notes_name(tmp_path, sizes, expected):
    names = ("train/a/0.png", "train/b/0.png", "test/a/0.png", "test/b/0.png")
    data = read(
        write(tmp_path, {name: encoded(np.zeros(size, np.uint8)) for name, size in zip(names, sizes, strict=True)})
    )
    assert data.shape == (1, *expected)
    find_note(data.notes, "image_size_guessed", "{}×{}".format(*expected))


def postscript():
    Image.fromarray(RGB).save(buffer := io.BytesIO(), "EPS")
    return buffer.getvalue()


BROKEN = [
    (FOLDERS | {"train/ant/x.jpg": b"", "test/bee/y.heic": b"?"}, "image_unreadable", ["x.jpg", "y.heic"]),
    (FOLDERS | {"test/bee/x.png": png(SORTED[0][0][0])[:70]}, "image_unreadable", ["x.png", "truncated"]),
    (FOLDERS | {"test/bee/x.png": postscript()}, "image_unreadable", ["x.png"]),
    (FOLDERS | {"test/bee/x.tif": encoded(GREY * np.float32(9), kind="TIFF")}, "image_unreadable", ["x.tif", "range"]),
    (FOLDERS | {"test/Bee/x.png": encoded(RGB)}, "class_not_in_training", ['"Bee"', '"bee"']),
    (under("train", TRAIN), "missing_split", ["test_share: 0.2"]),
    (under("test", TEST), "missing_split", ["test_share: 0.8"]),
    ({"train/cat.1.png": encoded(RGB), "test/1.png": encoded(RGB)}, "no_class_folders", []),
    ({"1.png": encoded(RGB), "2.png": encoded(RGB)}, "no_class_folders", []),
    (under("a", FOLDERS) | under("b", FOLDERS), "several_datasets", ["a, b"]),
    (under("train", TRAIN) | under("test1", TEST) | under("test2", TEST), "ambiguous_split_folders", ["test1, test2"]),
]


@pytest.mark.parametrize(("files", "code", "facts"), BROKEN, ids=range(len(BROKEN)))
def test_broken_folders(tmp_path, files, code, facts):
    with raises(code, *facts) as caught:
        read(write(tmp_path, files))
    assert caught.value.remedy


@pytest.mark.parametrize(
    ("option", "code", "facts"),
    [({"test_share": 0.5}, "test_share_not_applicable", ["test_share"]), ({"label": "a"}, "no_columns_to_choose", [])],
)
def test_options_that_would_do_nothing(tmp_path, option, code, facts):
    with raises(code, *facts):
        read(write(tmp_path, FOLDERS), **option)
