"""Adding a vector and projecting it out, against plain hooks, with the matched control and the vector's file."""

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import hypotest
from hypotest.lab.conditions import apply_condition
from hypotest.lab.conditions.base import StepContext
from hypotest.lab.intervened_model import IntervenedModel
from hypotest.spec.conditions import UnchangedCondition
from hypotest.spec.conditions.ablate_direction import AblateDirection
from hypotest.spec.conditions.add import AddDirection
from tests.checks import codes, raises
from tests.interventions import nets
from tests.interventions.studies import close, measurements, on_texts, prepared, rows, scores, write, write_rows
from tests.interventions.test_layers import IMAGES, own, score
from tests.interventions.test_transformers import ByHand
from tests.lab.strict import OneDevice, lazy_device
from tests.lab.toys import CPU, network_of, toy_data, toy_module
from tests.study.results import claim, text_of

BLOCKS = {"gpt2": "transformer.h", "llama": "model.layers", "bert": "bert.encoder.layer"}
STEER = {"add": "v.npy", "layers": "blocks.1"}


def save_vector(folder, width, name="v.npy", seed=0):
    vector = np.random.default_rng(seed).normal(size=width).astype(np.float32)
    np.save(folder / name, vector)
    return torch.from_numpy(vector)


def project_out(vector):
    """Return a function that multiplies the last axis by the projection matrix I - v vᵀ / vᵀv."""
    matrix = torch.eye(len(vector)) - torch.outer(vector, vector) / vector.dot(vector)
    return lambda activations: activations @ matrix


def changing_tokens(layer, change, at=slice(None)):
    def hook(_, inputs, output):
        hidden = output[0] if isinstance(output, tuple) else output
        hidden[:, at] = change(hidden[:, at])

    return layer.register_forward_hook(hook)


def changing_pixels(layer, change):
    return layer.register_forward_hook(lambda _, inputs, output: change(output.movedim(1, -1)).movedim(-1, 1))


@pytest.mark.parametrize("kind", BLOCKS)
def test_transformers_are_steered_as_plain_hooks_do_it(tmp_path, kind):
    plain, vector = ByHand(tmp_path, kind), save_vector(tmp_path, 24)
    blocks, second = plain.model.get_submodule(BLOCKS[kind]), f"{BLOCKS[kind]}.1"
    conditions = {
        "add": {"add": "v.npy", "layers": second, "sweep": {"scale": [-2, 0, 0.5]}},
        "ends": {"add": "v.npy", "layers": second, "position": ["first", "last"]},
        "each": {"ablate": "direction", "direction": "v.npy", "layers": f"{BLOCKS[kind]}.*", "sweep": "each_layer"},
        "two": {"ablate": "direction", "direction": "v.npy", "layers": f"{BLOCKS[kind]}.[01]", "position": 1},
        "other": {"text": "other"},
        "other_ends": ["other", "ends"],
        "patched": {"ablate": "patch", "from": "ends", "layers": second},
    }
    actual = scores(tmp_path, conditions, **on_texts(kind))

    def check(name, text="prompt"):
        close(actual[name], [plain.score(row, text) for row in rows()])

    for scale in (-2, 0, 0.5):
        with changing_tokens(blocks[1], lambda hidden, scale=scale: hidden + scale * vector):
            check(f"add[{scale}]")
    with changing_tokens(blocks[1], lambda hidden: hidden + vector, at=[0, -1]):
        check("ends")
        check("patched")
        check("other_ends", "other")
    for number, block in enumerate(blocks):
        with changing_tokens(block, project_out(vector)):
            check(f"each[{BLOCKS[kind]}.{number}]")
    with changing_tokens(blocks[0], project_out(vector), at=1), changing_tokens(blocks[1], project_out(vector), at=1):
        check("two")
    assert abs(actual["ends"] - actual["intact"]).max() > 0.01


def test_a_position_for_each_example_and_the_grid(tmp_path):
    plain, vector = ByHand(tmp_path, "gpt2"), save_vector(tmp_path, 24)
    table = [row | {"at": number % 4} for number, row in enumerate(rows(6))]
    write_rows(tmp_path, table)
    conditions = {
        "own": {"add": "v.npy", "layers": "transformer.h.0", "position": {"column": "at"}},
        "grid": {"add": "v.npy", "layers": "transformer.h.[12]", "sweep": ["each_position", "each_layer"]},
        "random_grid": {"like": "grid"},
        "single": {"add": "v.npy", "layers": "transformer.h.1", "position": -2},
        "random_single": {"like": "single"},
    }
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))

    def steered(row, block, token):
        with changing_tokens(plain.model.transformer.h[block], lambda hidden: hidden + vector, at=token):
            return plain.score(row)

    close(actual["own"], [steered(row, 0, row["at"]) for row in table])
    close(actual["grid[transformer.h.1, -2]"], [steered(row, 1, -2) for row in table])
    close(actual["grid[transformer.h.2, 0]"], actual["intact"])  # Only the last block's last token has an effect.
    close(actual["random_grid[transformer.h.1, -2]"], actual["random_single"])
    assert abs(actual["random_single"] - actual["single"]).max() > 0.01
    idle = {"add": "v.npy", "layers": "transformer.h.2", "position": [0, 1], "sweep": "each_position"}
    with raises("ablation_without_effect"):
        prepared(write(tmp_path, {"idle": idle}, **on_texts("gpt2")))


def test_convolutional_channels_and_the_order_of_steps(tmp_path):
    """The layers have as many channels as the images have rows and columns, so a wrong axis would go unnoticed."""
    module, vector = nets.build("Convolutional"), save_vector(tmp_path, 8)
    conditions = {
        "add": STEER | {"scale": 3},
        "remove": {"ablate": "direction", "direction": "v.npy", "layers": "blocks.1"},
        "remove_add": ["remove", "add"],
        "add_remove": ["add", "remove"],
        "zero": {"ablate": "zero", "layers": "blocks.1", "channels": 2},
        "add_zero": ["add", "zero"],
        "dim": {"transform": "nets.py:halved"},
        "dim_add": ["dim", "add"],
    }
    actual = scores(tmp_path, conditions, **own(tmp_path, "Convolutional"))
    changes = {
        "add": lambda x: x + 3 * vector,
        "remove": project_out(vector),
        "remove_add": lambda x: project_out(vector)(x) + 3 * vector,
        "add_remove": project_out(vector),
        "add_zero": lambda x: (x + 3 * vector) * (torch.arange(8) != 2),
    }
    for name, change in changes.items():
        with changing_pixels(module.blocks[1], change):
            close(actual[name], score(module))
    with changing_pixels(module.blocks[1], changes["add"]):
        close(actual["dim_add"], score(module, IMAGES / 2))


def test_tokens_may_come_before_examples(tmp_path):
    module, vector = nets.build("Encoder", batch_first=False), save_vector(tmp_path, 12)
    conditions = {"add": {"add": "v.npy", "layers": "encoder.layers.0", "position": 2}}
    actual = scores(tmp_path, conditions, **own(tmp_path, "Encoder", batch_first=False))
    at_third_token = (torch.arange(8) == 2)[:, None, None]
    with module.encoder.layers[0].register_forward_hook(lambda _, inputs, output: output + at_third_token * vector):
        close(actual["add"], score(module))


VECTOR = torch.tensor([3.0, 0, -4, 0, 0, 0])
RANDOM_STEERING = AddDirection(add="v", layers=("10",), scale=2, is_matched_control=True)
RANDOM_REMOVAL = AblateDirection(ablate="direction", direction="v", layers=("10",), is_matched_control=True)


def toy_outputs(step, *, seed=0, split="test", batch_size=None, vector=VECTOR, device=CPU):
    """Return the outputs of `toy_module`. Its last layer is "10", so they show what a step does there."""
    network = network_of(toy_module(), device)
    network.batch_size = batch_size or network.batch_size
    context = StepContext(None, load_direction=lambda _: vector)
    return apply_condition(step, IntervenedModel(network, toy_data(device), seed), context).outputs(split)


def test_the_control_adds_a_uniformly_random_vector_of_the_same_norm():
    intact = toy_outputs(UnchangedCondition())
    added = torch.cat([toy_outputs(RANDOM_STEERING, seed=seed) - intact for seed in range(10)])
    assert_close(added.norm(dim=1), torch.full((610,), 2 * 5.0))
    assert torch.pdist(added).min() > 0.01  # No two examples or seeds share a vector.
    # A uniform unit vector in 6 dimensions has mean 0 and covariance I / 6. The tolerances are four standard errors.
    assert_close((added / 10).mean(0), torch.zeros(6), atol=0.07, rtol=0)
    assert_close((added / 10).T.cov(), torch.eye(6) / 6, atol=0.035, rtol=0)


def test_the_control_of_a_projection_removes_one_random_direction():
    kept = toy_outputs(RANDOM_REMOVAL)
    removed = toy_outputs(UnchangedCondition()) - kept
    assert_close((kept * removed).sum(1), torch.zeros(61), atol=1e-5, rtol=0)
    assert removed.norm(dim=1).min() > 0 and torch.linalg.matrix_rank(removed) == 6


def test_a_draw_depends_on_the_example_and_the_vector_but_not_on_the_batch():
    expected = toy_outputs(RANDOM_STEERING)
    assert_close(toy_outputs(RANDOM_STEERING, batch_size=7), expected)
    assert_close(toy_outputs(RANDOM_STEERING, split="test/classes 2"), expected[toy_data().splits["test"].labels == 2])
    assert (toy_outputs(RANDOM_STEERING, vector=VECTOR.flip(0)) - expected).norm(dim=1).min() > 0.01


def test_directions_mix_no_devices():
    device = lazy_device()
    for step in (RANDOM_STEERING, RANDOM_REMOVAL, AddDirection(add="v", layers=("10",))):
        with OneDevice():
            actual = toy_outputs(step, device=device)
        assert_close(actual, toy_outputs(step), check_device=False, atol=1e-4, rtol=1e-3)


def test_the_control_of_a_sweep_is_a_sweep_that_keeps_the_other_steps(tmp_path):
    save_vector(tmp_path, 8)
    conditions = {
        "dim": {"transform": "nets.py:halved"},
        "add": STEER | {"sweep": {"scale": [0, 2]}},
        "dim_add": ["dim", "add"],
        "random": {"like": "dim_add"},
    }
    actual = scores(tmp_path, conditions, **own(tmp_path, "Convolutional"))
    close(actual["random[0]"], actual["dim"])
    assert min(abs(actual["random[2]"] - actual[other]).mean() for other in ("dim", "dim_add[2]")) > 0.01


@pytest.mark.parametrize(
    ("conditions", "code", "facts"),
    [
        ({"c": STEER | {"add": "wide.npy"}}, "direction_width_mismatch", ("9 numbers", "8 channels", "study.yaml:")),
        ({"c": STEER | {"add": "zero.npy"}}, "direction_is_zero", ("zero.npy", "study.yaml:")),
        ({"c": STEER | {"position": "last"}}, "no_token_axis", ()),
        ({"c": STEER | {"layers": "blocks.9"}}, "unknown_layer", ("blocks.9",)),
        ({"c": STEER | {"add": "three.npy", "layers": "unused"}}, "ablation_without_effect", ("unused",)),
        ({"c": {"add": "v.npy"}}, "missing_key", ("layers",)),
        ({"c": {"ablate": "direction", "layers": "stem"}}, "missing_key", ("direction",)),
        ({"c": STEER, "d": {"like": "c", "among": "stem"}}, "among_with_direction", ()),
        ({"c": STEER, "d": {"like": "c"}, "e": {"like": "d"}}, "control_without_ablation", ()),
    ],
)
def test_mistakes_are_errors_before_the_lock(tmp_path, conditions, code, facts):
    for name, width in (("v.npy", 8), ("wide.npy", 9), ("three.npy", 3)):
        save_vector(tmp_path, width, name)
    np.save(tmp_path / "zero.npy", np.zeros(8))
    with raises(code, *facts):
        prepared(write(tmp_path, conditions, **own(tmp_path, "Convolutional")))


def test_trials_are_stored_under_the_content_of_the_vector(tmp_path):
    vector, network = save_vector(tmp_path, 8), own(tmp_path, "Convolutional")
    measurements(write(tmp_path, {"add": STEER}, **network))
    torch.save({"sentiment": nn.Parameter(vector[None])}, tmp_path / "same.pt")
    assert prepared(write(tmp_path, {"add": STEER | {"add": "same.pt"}}, **network)).experiment.remaining_cost() == 0
    save_vector(tmp_path, 8, seed=1)
    assert prepared(write(tmp_path, {"add": STEER}, **network)).experiment.remaining_cost() > 0


@pytest.mark.slow
def test_a_vector_that_changes_after_a_run_makes_the_hypothesis_exploratory(tmp_path):
    save_vector(tmp_path, 8)
    hypotheses = {"harms": claim("add < intact", measure="log_probability")}
    hypotheses["random_harms"] = claim("random < intact", measure="log_probability")
    plan = write(
        tmp_path, {"add": STEER, "random": {"like": "add"}}, hypotheses=hypotheses, **own(tmp_path, "Convolutional")
    )
    first = hypotest.run(plan, tmp_path, device="cpu")
    first_trials = pl.read_parquet(first.trials)
    hypothesis = first.verdicts.hypotheses[0]
    assert hypothesis.status == "confirmatory" and "no_matched_control" in codes(hypothesis.warnings)
    assert hypotest.verify(first.pdf).problems == ()
    assert "other sites" not in text_of(first.pdf)  # That would describe the control of an ablation.

    save_vector(tmp_path, 8, seed=1)
    with raises("inputs_changed_since_run"):
        hypotest.report(plan, tmp_path)
    second = hypotest.run(plan, tmp_path, device="cpu")
    assert second.verdicts.hypotheses[0].status == "exploratory"
    assert not pl.read_parquet(second.trials)["value"].equals(first_trials["value"])
