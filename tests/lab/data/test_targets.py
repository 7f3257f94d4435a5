"""Reading numbers and masks as targets."""

import io

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from torch.nn import functional

from hypotest.lab.targets import get_target_type
from tests.checks import codes, raises
from tests.lab.data.files import read, write

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(0, 256, (10, 8, 12, 3), dtype=np.uint8)
MASKS = RANDOM.choice(np.array([0, 1, 2, 255], dtype=np.uint8), (10, 8, 12))
EXPECTED_MASKS = np.where(MASKS == 255, -1, MASKS.astype(int))
NUMBERS = RANDOM.normal(size=(10, 2)).astype(np.float32)
MASK_OPTIONS = {"targets": "masks", "ignore": 255}


def targets_of(data):
    return torch.cat([split.targets(slice(None)) for split in data.splits.values()]).numpy()


def read_arrays(folder, targets_array, name="y", **options):
    arrays = {f"{name}_train": targets_array[:6], f"{name}_test": targets_array[6:]}
    np.savez(folder / "data.npz", x_train=IMAGES[:6], x_test=IMAGES[6:], **arrays)
    return read(folder / "data.npz", **options)


def encode(array, image_format="PNG", has_palette=False):
    image = Image.fromarray(array)
    if has_palette:  # As in Pascal VOC, whose colours say nothing about the class numbers.
        image.putpalette(np.random.default_rng(1).integers(0, 256, 768).tolist())
    image.save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def folder_files(layout="{split}/{kind}/{row}.png"):
    files = {}
    for row, (image, mask) in enumerate(zip(IMAGES, MASKS, strict=True)):
        split = "train" if row < 6 else "val"
        files[layout.format(split=split, kind="images", row=row)] = encode(image)
        files[layout.format(split=split, kind="masks", row=row)] = encode(mask, has_palette=True)
    return files


@pytest.mark.parametrize("numbers", [NUMBERS[:, 0], NUMBERS[:, :1], NUMBERS], ids=["vector", "column", "two"])
def test_numbers_get_one_row_for_each_example(tmp_path, numbers):
    data = read_arrays(tmp_path, numbers, targets="numbers")
    np.testing.assert_array_equal(targets_of(data), numbers.reshape(10, -1), strict=True)
    assert data.num_outputs == numbers.size // 10


def test_numbers_that_look_like_classes_stay_numbers(tmp_path):
    one_hot = np.eye(2)[np.arange(10) % 2]
    np.testing.assert_array_equal(targets_of(read_arrays(tmp_path, one_hot, targets="numbers")), one_hot)
    digests = {read_arrays(tmp_path, np.arange(10) % 2, targets=name).digest for name in ("numbers", "classes")}
    assert len(digests) == 2


@pytest.mark.parametrize(
    "masks",
    [MASKS, MASKS[:, None].astype(np.int64), MASKS[..., None].astype(np.float32), MASKS[..., None].repeat(3, -1)],
    ids=["plain", "channel first", "channel last", "grey in colour"],
)
def test_masks_of_any_layout(tmp_path, masks):
    data = read_arrays(tmp_path, masks, "masks", **MASK_OPTIONS)
    np.testing.assert_array_equal(targets_of(data), EXPECTED_MASKS)
    assert data.num_outputs == 3


def test_black_and_white_masks_are_two_classes(tmp_path):
    data = read_arrays(tmp_path, np.where(MASKS == 1, 255, 0), targets="masks")
    np.testing.assert_array_equal(targets_of(data), MASKS == 1)
    assert "black_and_white_masks" in codes(data.notes)


def test_masks_are_resized_by_the_nearest_neighbour_and_cropped_like_their_images(tmp_path):
    data = read_arrays(tmp_path, MASKS, size=(16,), **MASK_OPTIONS)
    enlarged = functional.interpolate(torch.tensor(EXPECTED_MASKS)[:, None].float(), (16, 24), mode="nearest-exact")
    np.testing.assert_array_equal(targets_of(data), enlarged[:, 0, :, 4:20])


def test_a_drawn_test_split_keeps_each_mask_with_its_image(tmp_path):
    np.savez(tmp_path / "data.npz", images=IMAGES, masks=IMAGES[..., 0] % 3)
    for split in read(tmp_path / "data.npz", targets="masks").splits.values():
        assert torch.equal(split.targets(slice(None)), split.stored_inputs[:, 0].long() % 3)


@pytest.mark.parametrize("layout", ["{split}/{kind}/{row}.png", "data/{kind}/{split}/{row}.png"])
def test_folders_of_images_and_masks(tmp_path, layout):
    data = read(write(tmp_path, folder_files(layout)), **MASK_OPTIONS)
    np.testing.assert_array_equal(targets_of(data), EXPECTED_MASKS)
    np.testing.assert_array_equal(data.train.stored_inputs.permute(0, 2, 3, 1), IMAGES[:6])


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"val/images/extra.png": encode(IMAGES[0])}, "unpaired_mask"),
        ({"val/masks/7.png": encode(MASKS[0], "JPEG")}, "invalid_mask"),
        ({"val/masks/7.png": encode(IMAGES[0])}, "invalid_mask"),
        ({"val/masks/7.png": encode(MASKS[0].T)}, "mask_size_mismatch"),
    ],
    ids=["no mask", "JPEG", "colours", "transposed"],
)
def test_faulty_folders_name_the_file(tmp_path, changes, code):
    with raises(code, *changes):
        read(write(tmp_path, folder_files() | changes), **MASK_OPTIONS)


@pytest.mark.parametrize(
    ("column", "options", "expected"),
    [
        ({"annotation": [{"bytes": encode(mask)} for mask in MASKS], "label": [1] * 10}, MASK_OPTIONS, EXPECTED_MASKS),
        ({"mask": MASKS.tolist()}, MASK_OPTIONS, EXPECTED_MASKS),
        ({"angles": NUMBERS.tolist()}, {"targets": "numbers", "label": "angles"}, NUMBERS),
    ],
    ids=["files", "lists", "numbers"],
)
def test_parquet(tmp_path, column, options, expected):
    table = pyarrow.table({"image": list(map(encode, IMAGES)), "split": ["train"] * 6 + ["test"] * 4, **column})
    pyarrow.parquet.write_table(table, tmp_path / "data.parquet")
    np.testing.assert_array_equal(targets_of(read(tmp_path / "data.parquet", **options)), expected)


def test_a_dataset_of_pil_images_and_masks(tmp_path):
    write(tmp_path, folder_files())
    (tmp_path / "own.py").write_text(
        "from pathlib import Path\nfrom PIL import Image\n"
        "def items(split):\n"
        "    files = sorted(Path(__file__).parent.glob(f'{split}/images/*'))\n"
        "    masks = [file.parents[1] / 'masks' / file.name for file in files]\n"
        "    return [{'image': Image.open(x).copy(), 'mask': Image.open(y).copy()} for x, y in zip(files, masks)]\n"
        "def load(): return items('train'), items('val')\n"
    )
    data = read(function=f"{tmp_path}/own.py:load", **MASK_OPTIONS)
    np.testing.assert_array_equal(targets_of(data), EXPECTED_MASKS)


@pytest.mark.parametrize(
    ("targets_array", "options", "code", "fact"),
    [
        (NUMBERS[:, 0], {}, "invalid_label", "targets: numbers"),
        (MASKS, {}, "invalid_label", "an array of shape (8, 12)"),
        (np.where(np.arange(10) == 7, np.nan, 1), {"targets": "numbers"}, "invalid_target", "row 2"),
        (MASKS, {"targets": "numbers"}, "invalid_target", "(8, 12)"),
        (np.ones(10), {"targets": "numbers"}, "constant_target", "label: NAME"),
        (MASKS, {"targets": "masks"}, "unexpected_mask_value", "ignore: 255"),
        (EXPECTED_MASKS, {"targets": "masks"}, "unexpected_mask_value", "ignore: -1"),
        (MASKS / 255, MASK_OPTIONS, "invalid_mask", "ToTensor"),
        (np.stack([MASKS == 0, MASKS != 0], 1), MASK_OPTIONS, "invalid_mask", "argmax"),
        (np.arange(10), MASK_OPTIONS, "invalid_mask", "shape ()"),
        (np.where(MASKS == 1, 255, 0), MASK_OPTIONS, "only_one_class", "ignore"),
    ],
)
def test_faulty_targets(tmp_path, targets_array, options, code, fact):
    with raises(code, fact):
        read_arrays(tmp_path, targets_array, **options)


CLASSES = np.where(MASKS == 255, 0, MASKS)
CLASSES[1][CLASSES[1] == 1] = 2  # One image lacks a class.
FOREGROUND = (CLASSES > 0).astype(np.uint8)
ONE_OBJECT_EACH = FOREGROUND * np.array([1, 2] * 5, np.uint8)[:, None, None]
BOTH_COLOURS = FOREGROUND.copy()
FOREGROUND[2] = 1


def save(image, image_format="PNG", **options):
    image.save(buffer := io.BytesIO(), image_format, **options)
    return buffer.getvalue()


def with_own_palette(mask, get_colour):
    """A PNG whose palette lists only the values that occur in it, as file optimisers write it."""
    values, indices = np.unique(mask, return_inverse=True)
    image = Image.fromarray(indices.reshape(mask.shape).astype(np.uint8))
    image.putpalette([channel for value in values.tolist() for channel in get_colour(value)])
    return save(image)


def upside_down(mask):
    exif = Image.Exif()
    exif[274] = 3  # The orientation tag says that a viewer must turn the image.
    return save(Image.fromarray(mask[::-1, ::-1].copy()), exif=exif)


def read_mask_files(folder, masks, to_file, ending=".png", **options):
    files = {}
    for row, mask in enumerate(masks):
        split = "train" if row < 6 else "val"
        files |= {f"{split}/images/{row}.png": encode(IMAGES[row]), f"{split}/masks/{row}{ending}": to_file(mask)}
    return targets_of(read(write(folder, files), targets="masks", **options))


@pytest.mark.parametrize(
    ("masks", "to_file", "ending"),
    [
        (CLASSES, lambda mask: save(Image.fromarray(mask), "GIF"), ".gif"),
        (FOREGROUND, lambda mask: save(Image.fromarray(255 * mask), "GIF"), ".gif"),
        (FOREGROUND, lambda mask: save(Image.fromarray(255 * mask).convert("1" if mask[0, 0] else "L")), ".png"),
        (CLASSES, lambda mask: with_own_palette(mask, lambda value: [value] * 3), ".png"),
        (CLASSES[2:], lambda mask: with_own_palette(mask, lambda value: [100 * value] * 3), ".png"),
        (CLASSES, lambda mask: encode(mask, has_palette=bool(mask[0, 0])), ".png"),
        (CLASSES, lambda mask: save(Image.fromarray(mask).convert("RGBA")), ".png"),
        (CLASSES, lambda mask: save(Image.fromarray(mask).convert("LA")), "_Mask.png"),
    ],
    ids=[
        "gif",
        "black and white gif",
        "some with one bit",
        "optimised",
        "grey for display",
        "some with colours",
        "rgba",
        "grey and alpha",
    ],
)
def test_masks_as_image_editors_and_optimisers_save_them(tmp_path, masks, to_file, ending):
    np.testing.assert_array_equal(read_mask_files(tmp_path, masks, to_file, ending), masks)


def test_an_optimised_palette_does_not_turn_the_ignored_pixels_into_a_class(tmp_path):
    actual = read_mask_files(
        tmp_path, MASKS, lambda mask: with_own_palette(mask, lambda value: [value] * 3), ignore=255
    )
    np.testing.assert_array_equal(actual, EXPECTED_MASKS)


def test_an_optimised_trimap_keeps_its_levels_from_one_to_three(tmp_path):
    trimaps = np.ones_like(CLASSES)
    trimaps[:, 0], trimaps[:, 1] = 2, 3  # Every file has all three levels, so all files get the same palette.
    actual = read_mask_files(tmp_path, trimaps, lambda mask: with_own_palette(mask, lambda value: [value] * 3))
    np.testing.assert_array_equal(actual, trimaps)


@pytest.mark.parametrize(
    ("masks", "to_file", "ending", "code"),
    [
        (CLASSES, lambda mask: with_own_palette(mask, lambda value: [100 * value, 0, 9]), ".png", "ambiguous_palette"),
        (
            BOTH_COLOURS,
            lambda mask: with_own_palette(mask, lambda value: [255 - 255 * value] * 3),
            ".png",
            "ambiguous_palette",
        ),
        (
            ONE_OBJECT_EACH,
            lambda mask: with_own_palette(mask, lambda value: [100 * value, 0, 9]),
            ".png",
            "ambiguous_palette",
        ),
        (CLASSES, upside_down, ".png", "ambiguous_mask_orientation"),
        (CLASSES, lambda mask: save(Image.fromarray(mask), "TIFF", compression="jpeg"), ".tif", "invalid_mask"),
        (CLASSES, lambda mask: save(Image.fromarray(mask), "WEBP"), ".webp", "invalid_mask"),
    ],
    ids=["own colour palettes", "white is index 0", "one object each", "exif", "lossy tiff", "lossy webp"],
)
def test_mask_files_that_do_not_determine_their_classes_are_refused(tmp_path, masks, to_file, ending, code):
    with raises(code, ending):
        read_mask_files(tmp_path, masks, to_file, ending)


def test_a_target_with_a_decimal_comma_is_quoted_with_its_remedy():
    with raises("invalid_target", "row 2", '"0,5"', "decimal point"):
        get_target_type("numbers").read([("scores.csv", ["1", "0,5"])], [])
