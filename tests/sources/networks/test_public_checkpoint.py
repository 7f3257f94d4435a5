"""Yerlan Idelbayev's ResNet-20 on CIFAR-10. Each study of all its images takes minutes on one core, and is marked slow.

0.9173 is the accuracy published with it (github.com/akamaster/pytorch_resnet_cifar10). The other values were
measured by a separate prototype that shares no code with hypotest. Its batches had another size and order, for
which the tolerance allows.
"""

import shutil

import polars as pl
import pytest

import hypotest
from tests.lab.toys import write_tables
from tests.sources.networks.studies import write_plan
from tests.study.results import claim

NORMALIZE = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CHECKPOINT = "checkpoints/resnet20-12fca82f.th"
SAME = {"swap": "same_class"}
SWAPS = {
    "same": SAME,
    "wrong": {"swap": "wrong_class"},
    "random": {"swap": "random_class"},
    "mean": SAME | {"only": "mean"},
    "variance": SAME | {"only": "variance"},
}
POOLED = {"same": 0.161, "wrong": 0.874, "random": 0.839, "mean": 0.792, "variance": 0.417}
EMA = {"same": 0.172, "wrong": 0.868, "random": 0.832, "mean": 0.796, "variance": 0.436}
ONE_LAYER = {"bn1": 0.881, "layer3.2.bn1": 0.792, "layer3.2.bn2": 0.835}


def accuracies(result):
    return dict(pl.read_parquet(result.trials).select("condition", "value").rows())


@pytest.fixture(scope="module")
def folder(reference_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("public")
    for name in ("data", "checkpoints"):
        (folder / name).symlink_to(reference_data / name)
    (folder / "plans").mkdir()
    shutil.copyfile(reference_data / "plans/checkpoint.yaml", folder / "plans/study.yaml")
    return folder


@pytest.fixture(scope="module")
def study(folder):
    result = hypotest.run(folder / "plans/study.yaml", folder)
    return result.verdicts, accuracies(result)


@pytest.fixture(scope="module")
def further(folder):
    conditions = {name: swap | {"estimator": "ema"} for name, swap in SWAPS.items()}
    plan = write_plan(
        folder / "further",
        data={"path": "../data/cifar10", "normalize": NORMALIZE},
        models={"public": {"architecture": "resnet20", "checkpoint": f"../{CHECKPOINT}"}},
        conditions=conditions | {"layer": SAME | {"layers": list(ONE_LAYER), "sweep": "each_layer"}},
        seeds=None,
        analysis={"unit": "example"},
        # The ema swaps depend on a random order of batches, so with one seed they can only be shown.
        hypotheses={"depth": claim("layer[layer3.2.bn1] < layer[bn1]", measure="accuracy")},
    )
    return accuracies(hypotest.run(plan, plan.parent))


def test_the_published_accuracy_and_the_swaps_on_a_part_of_the_images(reference_data, tmp_path):
    """The statistics are from a tenth of the training images. 1,500 test images give an error of up to 0.013."""
    data, files = tmp_path / "data", reference_data / "data/cifar10"
    train, test = (pl.read_parquet(sorted(files.rglob(f"{split}*.parquet"))) for split in ("train", "test"))
    write_tables(data, {"train.parquet": train.group_by("label", maintain_order=True).head(500), "test.parquet": test})
    plan = write_plan(
        tmp_path,
        data={"path": "data", "normalize": NORMALIZE},
        models={"public": {"architecture": "resnet20", "checkpoint": str(reference_data / CHECKPOINT)}},
        seeds=None,
        splits={"part": {"of": "test", "part": [0, 0.15]}},
        conditions={"global": {}, **SWAPS},
        measures={"part": {"measure": "accuracy", "split": "part"}},
        hypotheses={"h": claim("same < variance < mean < random < wrong", measure="part")},
        show={"published": {"measure": "accuracy", "terms": ["global"]}},
    )
    result = hypotest.run(plan, tmp_path)
    found = accuracies(result)
    assert found.pop("global") == 0.9173
    assert found == pytest.approx(POOLED, abs=0.035)
    assert [c.p_skew < 0.05 for c in result.verdicts["h"].comparisons[:2]] == [True, True]


@pytest.mark.slow
def test_pooled_swaps_and_their_verdicts(study):
    verdicts, found = study
    assert {name: found[name] for name in SWAPS} == pytest.approx(POOLED, abs=0.015)
    assert verdicts["asymmetry"].verdict == verdicts["variance_matters_more"].verdict == "supported"


@pytest.mark.slow
def test_ema_swaps(further):
    assert {name: further[name] for name in SWAPS} == pytest.approx(EMA, abs=0.015)


@pytest.mark.slow
def test_single_layers(further):
    assert {name: further[f"layer[{name}]"] for name in ONE_LAYER} == pytest.approx(ONE_LAYER, abs=0.015)
