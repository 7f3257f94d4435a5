"""Corruptions against SciPy, the standard library and their distributions; and the files of CIFAR-10-C."""

import colorsys

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch.testing import assert_close

from hypotest.lab.conditions.corruption import corrupt
from hypotest.lab.data.readers.corrupted import read_corrupted_file
from hypotest.lab.randomness import make_generator
from hypotest.spec.conditions import ComposedCondition
from hypotest.spec.conditions.corruption import CORRUPTIONS, Corruption
from tests.checks import raises
from tests.lab.toys import network_of, toy_data, toy_module, under

DATA = toy_data()
TEST = DATA.splits["test"]
IMAGES, GREY = TEST.inputs(slice(None)), torch.full((40, 3, 32, 32), 0.5)


def corrupted(images, name, severity):
    return corrupt(images, name, severity, [make_generator(0, str(position)) for position in range(len(images))])


# The strengths are those of make_cifar_c.py in github.com/hendrycks/robustness.
@pytest.mark.parametrize(
    ("severity", "spread", "photons", "share"),
    [(1, 0.04, 500, 0.01), (2, 0.06, 250, 0.02), (3, 0.08, 100, 0.03), (4, 0.09, 75, 0.05), (5, 0.1, 50, 0.07)],
)
def test_the_noises_have_their_published_strengths(severity, spread, photons, share):
    gaussian, shot, impulse = (corrupted(GREY, f"{kind}_noise", severity) for kind in ("gaussian", "shot", "impulse"))
    assert [gaussian.mean(), gaussian.std()] == pytest.approx([0.5, spread], rel=0.01)
    assert [shot.mean(), shot.var()] == pytest.approx([0.5, 0.5 / photons], rel=0.02)
    assert_close(shot * photons, (shot * photons).round())
    assert [(impulse == end).float().mean() for end in (0, 1)] == pytest.approx([share / 2] * 2, rel=0.12)
    assert set(impulse.unique().tolist()) == {0, 0.5, 1}


@pytest.mark.parametrize(
    ("severity", "spread", "factor", "added"),
    [(1, 0.4, 0.75, 0.05), (2, 0.6, 0.5, 0.1), (3, 0.7, 0.4, 0.15), (4, 0.8, 0.3, 0.2), (5, 1, 0.15, 0.3)],
)
def test_blur_contrast_and_brightness(severity, spread, factor, added):
    expected = scipy.ndimage.gaussian_filter(IMAGES.numpy(), (0, 0, spread, spread), mode="nearest")
    assert_close(corrupted(IMAGES, "gaussian_blur", severity), torch.from_numpy(expected))
    dull = corrupted(IMAGES, "contrast", severity)
    assert_close((dull.mean((2, 3)), dull.std((2, 3))), (IMAGES.mean((2, 3)), factor * IMAGES.std((2, 3))))
    images = IMAGES.clone()
    images[0, :, 0, 0] = 0
    colours = (colorsys.rgb_to_hsv(*pixel) for pixel in images.permute(0, 2, 3, 1).reshape(-1, 3).tolist())
    expected = torch.tensor([colorsys.hsv_to_rgb(hue, tint, min(1, value + added)) for hue, tint, value in colours])
    assert_close(corrupted(images, "brightness", severity).permute(0, 2, 3, 1).reshape(-1, 3), expected)


@pytest.mark.parametrize(("severity", "thickness", "decay"), [(1, 0.2, 3), (3, 0.75, 2.5), (5, 1.5, 1.75)])
def test_fog_adds_a_diamond_square_fractal(severity, thickness, decay):
    bumps, cloud = 2 * torch.rand(8, 8, generator=make_generator(0, "0")).numpy() - 1, np.zeros((8, 8))
    for level, half in enumerate((4, 2, 1)):
        corners, sides = [(1, 1), (1, -1), (-1, 1), (-1, -1)], [(0, 1), (0, -1), (1, 0), (-1, 0)]
        for odd, around in ((2, corners), (1, sides)):
            for y, x in np.ndindex(8 // half, 8 // half):
                if y % 2 + x % 2 == odd:
                    mean = np.mean([cloud[(y + dy) * half % 8, (x + dx) * half % 8] for dy, dx in around])
                    cloud[y * half, x * half] = mean + bumps[y * half, x * half] / decay ** (2 * level)
    cloud, image = torch.tensor((cloud - cloud.min()) / np.ptp(cloud)).float()[:6, :6], IMAGES[0]
    expected = (image + thickness * cloud) * image.max() / (image.max() + thickness)
    assert_close(corrupted(IMAGES, "fog", severity)[0], expected)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_an_image_comes_out_the_same_in_every_split_and_worse_at_each_severity(name):
    def pixels(split, *severities):
        steps = tuple(Corruption(corruption=name, severity=severity) for severity in severities)
        images = under(ComposedCondition(steps=steps), network_of(toy_module()), DATA).view(split)
        return images.inputs(torch.arange(len(images)))

    assert_close(pixels("test/classes 2", 3), pixels("test", 3)[TEST.labels == 2])
    changes = [float((pixels("test", severity) - IMAGES).norm()) for severity in range(1, 6)]
    assert changes == sorted(set(changes)) and (pixels("test", 3, 3) - IMAGES).norm() > 1.1 * changes[2]
    assert corrupted(torch.rand(2, 1, 5, 9), name, 5).shape == (2, 1, 5, 9)


def write_files(folder, order=slice(None)):
    """As CIFAR-10-C lays them out. Severity s divides the levels by s."""
    images, labels = TEST.stored_inputs.permute(0, 2, 3, 1).numpy()[order], TEST.labels.numpy()[order]
    folder.mkdir(exist_ok=True)
    np.save(folder / "snow.npy", np.concatenate([images // severity for severity in range(1, 6)]))
    np.save(folder / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    return folder / "snow.npy"


def test_files_are_read_by_severity_also_inside_the_archives_folder(tmp_path):
    write_files(tmp_path / "CIFAR-10-C")
    file = read_corrupted_file(tmp_path / "snow.npy")
    assert file.find_matching_positions(DATA) is None
    assert torch.equal(file.get_split(3, DATA).inputs(slice(None)), TEST.stored_inputs // 3 / 255)


def test_files_in_another_order_are_matched_by_class(tmp_path):
    file = read_corrupted_file(write_files(tmp_path, np.argsort(TEST.labels.numpy(), kind="stable")))
    assert torch.equal(file.get_split(1, DATA).inputs(slice(None)), IMAGES)


@pytest.mark.parametrize(
    ("damage", "code", "facts"),
    [
        (lambda file: file.rename(file.with_name("show.npy")), "file_not_found", ["snow.npy", '"show"']),
        (lambda file: file.with_name("labels.npy").unlink(), "file_not_found", ["labels.npy"]),
        (lambda file: file.write_bytes(file.read_bytes()[:999]), "invalid_numpy_file", ["snow.npy"]),
        (lambda file: file.write_bytes(b""), "invalid_numpy_file", ["snow.npy"]),
        (lambda file: np.save(file, np.load(file) / 255), "invalid_corrupted_images", ["8-bit"]),
        (lambda file: np.save(file.with_name("labels.npy"), np.arange(305)), "invalid_corrupted_labels", ["61"]),
        (lambda file: np.save(file.with_name("labels.npy"), np.zeros(305)), "corrupted_class_mismatch", []),
        (lambda file: write_files(file.parent, slice(20)), "corrupted_shape_mismatch", ["20 images"]),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, damage, code, facts):
    damage(file := write_files(tmp_path))
    with raises(code, *facts):
        read_corrupted_file(file).get_split(1, DATA)
