import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_equal

from tests.checks import raises
from tests.lab.data.files import get_split_arrays, read
from tests.lab.toys import encoded, table_of, toy_arrays, write_tables

ARRAYS = toy_arrays(0), toy_arrays(1)
TRAIN, TEST = (table_of(*arrays) for arrays in ARRAYS)
RGB = ARRAYS[0][0][0].transpose(1, 2, 0)
GREY = RGB[..., 0]


def read_parquet(path, image=None, label=None):
    return tuple(get_split_arrays(read(path, image=image, label=label)))


def both(train, test=None):
    return {"train.parquet": train, "test.parquet": train if test is None else test}


def pair(first, second=None, labels=(0, 1)):
    return pl.DataFrame({"image": [first, second or first], "label": list(labels)})


def labelled(*labels):
    return pair(encoded(GREY), labels=labels)


def changed(change):
    return both(change(TRAIN), change(TEST))


LAYOUTS = {
    "hub": {"plain_text/train-00000-of-00001.parquet": TRAIN, "plain_text/test-00000-of-00001.parquet": TEST},
    "shards": {
        "data/train-00001-of-00002-9f2c.parquet": TRAIN[20:],
        "data/train-00000-of-00002-ab12.parquet": TRAIN[:20],
        "data/test-00000-of-00001-77de.parquet": TEST,
    },
    "folders": {"train/0000.parquet": TRAIN[:9], "train/0001.parquet": TRAIN[9:], "test/0000.parquet": TEST},
    "validation for test": {"mnist_train.parquet": TRAIN, "mnist_val.parquet": TEST},
    "test before validation": both(TRAIN, TEST) | {"validation.parquet": TRAIN, "unsupervised.parquet": TRAIN},
    "hidden files": both(TRAIN, TEST) | {"._train.parquet": TEST, ".cache/train.parquet": TEST},
    "glob characters": {"set[1]/train.parquet": TRAIN, "set[1]/test.parquet": TEST},
    "bare bytes": changed(lambda table: table.with_columns(pl.col("img").struct.field("bytes").alias("img"))),
    "fine labels": changed(lambda table: table.select("img", coarse_label=0, fine_label="label")),
    "the only other column": changed(lambda table: table.rename({"label": "digit"})),
    "columns in another order": both(TRAIN, TEST.select("label", "img")),
    "categories": changed(lambda table: table.with_columns(pl.col("label").cast(pl.String).cast(pl.Categorical))),
    "withheld test labels": both(TRAIN, TEST.with_columns(label=-1)) | {"validation.parquet": TEST},
    "a column of splits": {
        "all.parquet": pl.concat([TEST.with_columns(split=pl.lit("test")), TRAIN.with_columns(split=pl.lit("train"))])
    },
    "float labels": changed(lambda table: table.cast({"label": pl.Float32})),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_back_the_images_and_labels_in_order(tmp_path, layout):
    assert_equal(read_parquet(write_tables(tmp_path, LAYOUTS[layout])), ARRAYS)


def test_a_single_file_is_divided(tmp_path):
    data = read(write_tables(tmp_path, {"all.parquet": TRAIN}) / "all.parquet")
    assert np.bincount(data.splits["test"].labels).tolist() == [3, 2, 3, 0, 2, 2]  # a fifth of 13, 9, 16, 0, 11, 12


def test_columns_can_be_named(tmp_path):
    tables = changed(lambda table: table.with_columns(other=pl.col("img").reverse(), coarse=pl.col("label") // 3))
    (images, labels), _ = read_parquet(write_tables(tmp_path, tables), "other", "coarse")
    assert_equal((images, labels), (ARRAYS[0][0][::-1], ARRAYS[0][1] // 3))


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [(("dog", "ant"), ("dog", "dog"), [[1, 0], [1, 1]]), (("10", "9"), ("9", "9"), [[10, 9], [9, 9]])],
)
def test_text_labels_get_one_numbering_for_both_splits(tmp_path, train, test, expected):
    splits = read_parquet(write_tables(tmp_path, both(labelled(*train), labelled(*test))))
    assert [labels.tolist() for _, labels in splits] == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (pair(encoded(GREY)), [GREY[None]] * 2),
        (pair(encoded(GREY, "LA")), [GREY[None]] * 2),
        (pair(encoded(RGB, "RGBA"), encoded(RGB, kind="BMP")), [RGB.transpose(2, 0, 1)] * 2),
        (pair(encoded(GREY), encoded(RGB)), [[GREY] * 3, RGB.transpose(2, 0, 1)]),
        (pair(encoded(RGB), encoded(GREY, "P")), [RGB.transpose(2, 0, 1), [GREY] * 3]),
        (pair(encoded(GREY.astype(np.uint16) * 257)), [GREY[None] / 255] * 2),
        (pair({"path": "beside.png", "bytes": None}), [GREY[None]] * 2),
    ],
    ids=["grey", "grey and alpha", "alpha, BMP", "grey then colour", "colour then palette", "16-bit", "by path"],
)
def test_image_formats(tmp_path, table, expected):
    (tmp_path / "beside.png").write_bytes(encoded(GREY))
    (images, _), _ = read_parquet(write_tables(tmp_path, both(table)))
    assert images.shape == np.shape(expected)
    np.testing.assert_allclose(images, expected, rtol=1e-6)


# The files, and a pattern for the message: the place, the fault, and on the next line the remedy.
BROKEN = [
    ({"train.parquet": TRAIN}, "missing_split", ["test_share"]),
    (both(TRAIN) | {"train_test.parquet": TRAIN}, "ambiguous_split_name", ["train_test.parquet"]),
    (
        {"train-0-of-2.parquet": TRAIN, "test.parquet": TEST},
        "shard_count_mismatch",
        ["2 files", "train-0-of-2.parquet"],
    ),
    (both(TRAIN, TEST) | {"other/train.parquet": TRAIN}, "split_in_several_folders", ["other"]),
    (both(TRAIN, TEST) | {"test (1).parquet": TEST}, "duplicate_data_file", ["test (1).parquet"]),
    (both(TRAIN, TEST.drop("label")), "unknown_column", ["test.parquet", '"label"']),
    (both(TRAIN.select("img", a=1, b=2)), "ambiguous_column", ["train.parquet", "labels", "a, b"]),
    (both(TRAIN.select("label")), "ambiguous_column", ["train.parquet", "images"]),
    (
        both(labelled(0, 1), labelled(0, -1)),
        "invalid_label",
        ["test.parquet", '"label"', "row 2", "-1"],
    ),
    (both(labelled(None, 1)), "invalid_label", ["train.parquet", '"label"', "row 1", "empty"]),
    (both(labelled(0.0, 0.5)), "invalid_label", ["train.parquet", '"label"', "row 2", "0.5"]),
    (both(labelled(0.0, np.nan)), "invalid_label", ["train.parquet", '"label"', "row 2", "nan"]),
    (
        both(labelled("a", "b"), labelled(0, 1)),
        "invalid_label",
        ["test.parquet", '"label"', "row 1", "is 0"],
    ),
    (both(labelled(3, 3)), "only_one_class", ["train.parquet", "label: NAME"]),
    (both(TRAIN, TEST[:0]), "too_few_examples", ["test.parquet"]),
    (both(pair(encoded(RGB), b"<html>")), "image_unreadable", ["train.parquet", '"image"', "row 2"]),
    (both(pair(encoded(RGB), encoded(RGB)[:70])), "image_unreadable", ["train.parquet", '"image"', "row 2"]),
    (both(TRAIN, TEST.with_columns(img=None)), "image_unreadable", ["test.parquet", '"img"', "row 1"]),
]


@pytest.mark.parametrize(("tables", "code", "facts"), BROKEN, ids=range(len(BROKEN)))
def test_broken_folders(tmp_path, tables, code, facts):
    with raises(code, *facts) as caught:
        read_parquet(write_tables(tmp_path, tables))
    assert caught.value.remedy


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"PAR1" + bytes(50)])
def test_files_that_are_not_parquet(tmp_path, content):
    (write_tables(tmp_path, both(TRAIN)) / "test.parquet").write_bytes(content)
    with raises("invalid_parquet_file", "test.parquet", "git lfs pull"):
        read_parquet(tmp_path)
