"""`hypotest.measure` on tensors: its values, what it leaves unchanged, its data frame and its errors."""

import copy
import random
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score, roc_auc_score
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import hypotest
from hypotest import metrics
from hypotest.sources.networks.collector.in_memory import inputs as in_memory_inputs
from hypotest.study.measurement.errors import _to_python_syntax
from tests.checks import raises
from tests.interventions import nets, studies
from tests.interventions.studies import close

ZERO = {"ablate": "zero", "layers": "blocks.1.bn"}


def draw_examples(count, seed):
    return torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed)), torch.arange(count) % 10


DATA, TRAIN = draw_examples(60, seed=0), draw_examples(80, seed=1)
INPUTS, LABELS = DATA


@pytest.fixture
def module():
    return nets.build("Convolutional")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def losses_by_hand(module, hooks=None, data=DATA):
    """Return each example's loss, with a forward hook on each of the named layers of a copy of the module."""
    module = copy.deepcopy(module).eval()
    for name, change in (hooks or {}).items():
        module.get_submodule(name).register_forward_hook(lambda _, __, output, change=change: change(output))
    with torch.no_grad():
        return cross_entropy(module(data[0]), data[1], reduction="none")


OWN_CODE = """
import torch
def noisy(image, size): return image + size * torch.randn_like(image)
def amplify(module, factor): module.stem.register_forward_hook(lambda _, __, output: output * factor)
def largest(outputs): return outputs.amax(1)
"""


def test_every_value_and_score_is_exactly_that_of_a_plan(module, tmp_path):
    (tmp_path / "own.py").write_text(OWN_CODE)
    exec(OWN_CODE, functions := {})
    vector = torch.linspace(-1, 1, 8)
    np.save("vector.npy", vector.numpy())
    np.savez("data.npz", x_train=TRAIN[0], y_train=TRAIN[1], x_test=INPUTS, y_test=LABELS)
    torch.save(module.state_dict(), "weights.pt")

    def conditions(noisy, amplify, direction):
        return {
            "intact": {},
            "same": {"swap": "same_class"},
            "sham": {"swap": "sham"},
            "resampled": {"ablate": "resample", "layers": ["blocks.1.bn"], "channels": [1, 2]},
            "control": {"like": "resampled"},
            "each": {"ablate": "mean", "layers": ["blocks.*.bn"], "sweep": "each_layer"},
            "noisy": {"transform": noisy, "sweep": {"options.size": [0.1, 0.5]}},
            "fog": {"corruption": "fog", "severity": 2},
            "restored": {"ablate": "patch", "from": "intact", "layers": ["blocks.0.bn"]},
            "both": ["fog", "restored"],
            "amplified": {"modify": amplify, "options": {"factor": 2}},
            "attacked": {"attack": "pgd", "ball": {"linf": 0.1}, "steps": 2},
            "steered": {"add": direction, "layers": ["stem"], "scale": 2},
            "random_steering": {"like": "steered"},
        }

    accept = ["masked_gradients"]  # With random weights, one step can fool more images than the whole attack.
    plan = studies.write(
        tmp_path,
        conditions("own.py:noisy", "own.py:amplify", "vector.npy"),
        {"nll": {"measure": "nll"}, "largest": {"measure": "own.py:largest"}},
        data={"path": "data.npz", "normalize": "none"},
        models={
            "m": {
                "architecture": f"{nets.__file__}:build",
                "options": {"kind": "Convolutional"},
                "checkpoint": "weights.pt",
            }
        },
        seeds=[7],
    )
    expected = studies.measurements(plan).example_scores
    frame = hypotest.measure(
        module,
        DATA,
        conditions=conditions(functions["noisy"], functions["amplify"], vector),
        measure=["nll", functions["largest"]],
        train=TRAIN,
        seed=7,
        accept=accept,
    )
    columns = ["condition", "measure", "seed", "example", "value"]
    assert frame["condition"].n_unique() == 17
    assert sorted(frame.select(columns).rows()) == sorted(expected.select(columns).rows())


def test_one_condition_gives_the_value_and_scores_of_plain_hooks(module):
    expected = losses_by_hand(module, {"blocks.1.bn": torch.zeros_like})
    result = hypotest.measure(module, DATA, ZERO, "nll")
    close(result.scores, expected)
    close([result.value, float(result)], [expected.mean()] * 2)
    assert repr(result) == f"nll: {expected.mean():.4g} (60 examples)"
    assert f"{result:.1f}" == f"{expected.mean():.1f}"
    assert hypotest.measure(module, DATA).value == (module(INPUTS).argmax(1) == LABELS).double().mean()


def test_steps_and_references_may_be_written_in_place_or_by_name(module):
    vector = torch.arange(8.0)
    steered = {"add": vector, "layers": "stem"}
    expected = losses_by_hand(module, {"stem": lambda x: x + vector[:, None, None], "blocks.1.bn": torch.zeros_like})
    close(hypotest.measure(module, DATA, [steered, ZERO], "nll").scores, expected)
    close(hypotest.measure(module, DATA, ["a", ZERO], "nll", conditions={"a": steered}).scores, expected)
    patched = {"ablate": "patch", "from": [steered, ZERO], "layers": "blocks.2"}
    close(hypotest.measure(module, DATA, patched, "nll").scores, expected)
    by_name = hypotest.measure(module, DATA, {"like": "a"}, "nll", conditions={"a": ZERO}, seed=3)
    assert by_name.value == hypotest.measure(module, DATA, {"like": ZERO}, "nll", seed=3).value


def test_a_sweep_may_list_vectors_functions_and_arrays(module):
    def values(condition):
        frame = hypotest.measure(module, DATA, condition, "nll")
        return {name: rows["value"] for (name,), rows in frame.group_by("condition")}

    def darken(image, by=0.5):
        return image - by

    vectors = torch.eye(8)[:2]
    steered = values({"layers": "stem", "scale": np.float32(2), "sweep": {"add": vectors}})
    close(steered["add[1]"], losses_by_hand(module, {"stem": lambda x: x + 2 * vectors[1, :, None, None]}))
    expected = losses_by_hand(module, data=(INPUTS - 0.5, LABELS))
    close(values({"sweep": {"transform": [torch.sqrt, darken]}})["transform[darken]"], expected)
    close(values({"transform": darken, "sweep": {"options.by": np.linspace(0, 1, 3)}})["transform[0.5]"], expected)


def test_a_direction_is_projected_out(module):
    unit = torch.nn.functional.normalize(torch.arange(8.0), dim=0)[:, None, None]
    expected = losses_by_hand(module, {"stem": lambda x: x - unit * (x * unit).sum(1, keepdim=True)})
    condition = {"ablate": "direction", "direction": np.arange(8), "layers": "stem"}
    close(hypotest.measure(module, DATA, condition, "nll").scores, expected)


@pytest.mark.parametrize(
    "data",
    [
        (INPUTS.double().numpy(), LABELS.tolist()),
        (list(INPUTS), LABELS),
        list(zip(*DATA, strict=True)),
        TensorDataset(*DATA),
        DataLoader(TensorDataset(*DATA), batch_size=7, shuffle=True),
    ],
    ids=["arrays", "list of inputs", "list of examples", "dataset", "shuffled loader"],
)
def test_each_form_of_data_gives_the_scores_in_its_order(module, data):
    close(hypotest.measure(module, data, measure="nll").scores, losses_by_hand(module))


@pytest.mark.parametrize("shape", [(8, 8, 3), (8, 2, 2), (5, 7), (12,)])
@pytest.mark.parametrize("scale", [1, 255])
def test_inputs_are_not_scaled_normalised_or_rearranged(shape, scale):
    inputs = (torch.rand(60, *shape, generator=torch.Generator().manual_seed(0)) * scale).round(
        decimals=int(scale == 1)
    )
    module = nets.drawn(nn.Sequential(nn.Flatten(), nn.Linear(inputs[0].numel(), 10)))
    close(
        hypotest.measure(module, (inputs, LABELS), measure="nll").scores, losses_by_hand(module, data=(inputs, LABELS))
    )


def test_the_scale_of_8_bit_and_pil_images_is_asked_for(module, tmp_path):
    levels = (INPUTS * 255).byte()
    images = [(Image.fromarray(image[0].numpy()), int(label)) for image, label in zip(levels, LABELS, strict=True)]
    with raises("ambiguous_pixel_scale", 'values="pixels"'):
        hypotest.measure(module, (levels, LABELS))
    with raises("unspecified_normalization", "normalize="):
        hypotest.measure(module, images)
    expected = losses_by_hand(module, data=((levels / 255 - 0.5) / 0.25, LABELS))
    options = {"measure": "nll", "normalize": {"mean": 0.5, "std": 0.25}}
    close(hypotest.measure(module, (levels, LABELS), values="pixels", **options).scores, expected)
    close(hypotest.measure(module, images, **options).scores, expected)


def test_one_example_or_one_class_can_be_scored():
    module = nets.drawn(nn.Sequential(nn.Flatten(), nn.Linear(64, 1)))
    expected = nn.functional.softplus(module(INPUTS)[:, 0]).detach()  # The loss of a binary logit for the label 0.
    close(hypotest.measure(module, (INPUTS, LABELS * 0), measure="nll").scores, expected)
    close(hypotest.measure(module, (INPUTS[:1], [0]), measure="nll").scores, expected[:1])


def test_a_regression_is_scored_by_its_squared_error(module):
    targets = torch.rand(60, 10, generator=torch.Generator().manual_seed(0))
    errors = (module(INPUTS) - targets).detach()
    result = hypotest.measure(module, (INPUTS, targets), targets="numbers")
    assert result.measure == "mse"
    close(result.scores, errors.square().mean(1))
    result = hypotest.measure(module, TensorDataset(INPUTS, targets), measure="mae", targets="numbers")
    close(result.value, errors.abs().mean())


def test_a_segmentation_is_scored_with_recalibrated_statistics():
    module = nets.drawn(nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(4, 3, 1)))
    masks, train_masks = ((images[:, 0] * 3).long() for images in (INPUTS, TRAIN[0]))
    by_hand = copy.deepcopy(module)
    torch.optim.swa_utils.update_bn([TRAIN[0]], by_hand)
    expected = jaccard_score(masks.flatten(), by_hand.eval()(INPUTS).argmax(1).flatten(), average="macro")
    recalibrated = {"swap": {"from": "train"}}
    result = hypotest.measure(module, (INPUTS, masks), recalibrated, train=(TRAIN[0], train_masks), targets="masks")
    assert (result.measure, result.scores) == ("iou", None)
    assert result.value == pytest.approx(expected, abs=1e-3)


def test_a_metric_has_a_value_on_fewer_examples_than_a_test_would_need(module):
    inputs, labels = INPUTS[:10], LABELS[:10]
    probabilities = module(inputs).softmax(1).detach()
    frame = hypotest.measure(module, (inputs, labels), measure=["macro_f1", "auroc"])
    macro_f1 = f1_score(labels, probabilities.argmax(1), average="macro")
    close(frame["value"], [macro_f1, roc_auc_score(labels, probabilities, multi_class="ovr")])
    segmenter, mask = nets.drawn(nn.Conv2d(1, 3, 3, padding=1)), (INPUTS[:1, 0] * 3).long()
    expected = jaccard_score(mask.flatten(), segmenter(INPUTS[:1]).argmax(1).flatten(), average="macro")
    close(hypotest.measure(segmenter, (INPUTS[:1], mask), targets="masks").value, expected)
    with raises("too_few_in_class"):  # A test needs as many as before.
        metrics.macro_f1(labels.numpy(), labels.numpy(), np.arange(10))


def describe_state(module):
    """Return everything about a module and about torch that a call must leave as it was."""
    tensors = {
        name: (id(tensor), tensor.data_ptr(), tensor.dtype, tensor.stride(), tensor.requires_grad, tensor.tolist())
        for name, tensor in module.state_dict(keep_vars=True).items()
    }
    layers = [
        (layer.training, list(vars(layer)), list(layer._forward_hooks), list(layer._forward_pre_hooks))
        for layer in module.modules()
    ]
    gradients = [weight.grad for weight in module.parameters()]
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    settings = torch.is_grad_enabled(), torch.backends.cudnn.benchmark, torch.get_float32_matmul_precision()
    return tensors, layers, gradients, generators, settings, INPUTS.tolist(), LABELS.tolist()


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nothing_is_changed_or_written_even_by_a_failure(module, monkeypatch, tmp_path, is_large, dtype):
    monkeypatch.setattr(in_memory_inputs, "MAX_COPIED_BYTES", 0 if is_large else 10**9)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    module = module.to(dtype, memory_format=torch.channels_last).train()
    module.stem.requires_grad_(False)
    module.head.register_forward_hook(lambda _, __, output: output * 2)

    def break_everything(network):
        random.random(), np.random.rand(), torch.rand(1)
        network.train().head.weight.data.zero_()
        raise ValueError("on purpose")

    conditions = {
        "same": {"swap": "same_class"},
        "adapted": {"adapt": "tent", "batch": 20},
        "attacked": {"attack": "pgd", "ball": {"linf": 0.1}, "steps": 2},
        "halved": {"transform": lambda image: image.mul_(0.5)},
    }
    with torch.no_grad():
        before = describe_state(module)
        for condition in conditions.values():
            hypotest.measure(module, DATA, condition, train=TRAIN, accept="masked_gradients")
        hypotest.measure(module, DATA, measure={"measure": "relearning", "steps": 1}, train=TRAIN)
        with raises("user_code_failed", "break_everything", "on purpose"):
            hypotest.measure(module, DATA, {"modify": break_everything})
        result = hypotest.measure(module, DATA, measure="nll")
        assert describe_state(module) == before
    close(result.scores, losses_by_hand(copy.deepcopy(module).float()))
    assert not list(tmp_path.iterdir())


def test_a_large_module_is_not_copied_except_for_weights_that_a_pass_rescales(monkeypatch):
    monkeypatch.setattr(in_memory_inputs, "MAX_COPIED_BYTES", 0)
    module = nets.drawn(nn.Sequential(nn.Embedding(9, 4, max_norm=0.1), nn.Flatten(), nn.Linear(12, 10)))
    embedding = module[0].weight.detach().clone()
    addresses = set()
    module[2].register_forward_hook(lambda layer, _, __: addresses.add(layer.weight.data_ptr()))
    tokens = torch.randint(9, (60, 3), generator=torch.Generator().manual_seed(0))
    result = hypotest.measure(module, (tokens, LABELS), measure="nll")
    assert addresses == {module[2].weight.data_ptr()}
    assert torch.equal(module[0].weight, embedding)
    close(result.scores, losses_by_hand(module, data=(tokens, LABELS)))


def test_a_module_from_inference_mode_can_be_attacked(monkeypatch):
    monkeypatch.setattr(in_memory_inputs, "MAX_COPIED_BYTES", 0)
    attack = {"attack": "pgd", "ball": {"linf": 0.1}, "steps": 2}
    expected = hypotest.measure(nets.build("Hiding"), DATA, attack, "nll", accept="masked_gradients").value
    with torch.inference_mode():
        assert hypotest.measure(nets.build("Hiding"), DATA, attack, "nll", accept="masked_gradients").value == expected


def test_compare_pairs_the_rows_of_a_sweep_by_example(module):
    each = {"ablate": "zero", "layers": "blocks.*.bn", "sweep": "each_layer"}
    frame = hypotest.measure(module, DATA, conditions={"intact": {}, "each": each}, measure="nll")
    intact, ablated = losses_by_hand(module), losses_by_hand(module, {"blocks.1.bn": torch.zeros_like})
    close(frame.filter(condition="each[blocks.1.bn]")["value"], ablated)
    rows = {"model": ["a"] * 60 + ["b"] * 60, "item": [*range(60)] * 2, "nll": torch.cat([ablated, intact]).tolist()}
    expected = hypotest.compare(pl.DataFrame(rows), example="item", measure="nll", predict="a > b")
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    for table in (shuffled, shuffled.to_pandas()):
        result = hypotest.compare(table, predict="each[blocks.1.bn] > intact")
        (found,), (wanted,) = (verdicts.hypotheses[0].comparisons for verdicts in (result.verdicts, expected.verdicts))
        close(found.ci, wanted.ci)


def test_the_frame_tells_compare_which_examples_are_not_independent(module):
    def cluster_sizes(data, condition, **options):
        frame = hypotest.measure(module, data, conditions={"a": {}, "b": condition}, measure="nll", **options)
        assert "cluster: cluster" in hypotest.compare(frame, predict="a > b").plan
        return frame.filter(condition="a")["cluster"].value_counts()["count"].to_list()

    assert cluster_sizes((INPUTS.repeat(2, 1, 1, 1), LABELS.repeat(2)), ZERO) == [2] * 60
    assert cluster_sizes(DATA, ZERO, cluster=np.arange(60) // 3, train=TRAIN) == [3] * 20
    assert cluster_sizes(DATA, {"adapt": "batch", "batch": 5}) == [5] * 12


def test_a_frame_names_examples_by_their_positions_and_has_one_row_for_a_value_that_is_no_mean(module):
    measures = [{"measure": "nll", "split": "threes"}, "ece"]
    frame = hypotest.measure(module, DATA, measure=measures, splits={"threes": {"of": "test", "classes": [3]}})
    assert frame["example"].to_list() == [3, 13, 23, 33, 43, 53, None]
    close(frame["value"][:6], losses_by_hand(module)[3::10])
    assert frame["value"][6] == hypotest.measure(module, DATA, measure="ece").value


def test_a_frame_rests_on_one_random_draw_only_if_its_seed_is_given(module):
    def drop_a_channel(network):
        keep = torch.ones(8, 1, 1).index_fill(0, torch.randint(8, (1,)), 0)
        network.stem.register_forward_hook(lambda _, __, output: output * keep)

    for condition in ({"swap": "sham"}, {"modify": drop_a_channel}):
        with raises("single_random_draw", '"random"', "seed=range(10)"):
            hypotest.measure(module, DATA, conditions={"random": condition}, train=TRAIN)
    frame = hypotest.measure(module, DATA, {"swap": "sham"}, "nll", train=TRAIN, seed=range(2))
    single = hypotest.measure(module, DATA, {"swap": "sham"}, "nll", train=TRAIN, seed=1)
    assert frame.filter(seed=1)["value"].to_list() == list(single.scores) != frame.filter(seed=0)["value"].to_list()


class Rounding(nn.Module):
    def forward(self, x):
        return (x * 16).round() / 16


def test_gradients_that_the_trials_show_to_be_masked_are_an_error(module):
    rounding = nn.Sequential(Rounding(), module)
    with raises("masked_gradients", 'accept="masked_gradients"'):
        hypotest.measure(rounding, DATA, {"attack": "pgd", "ball": {"linf": 0.1}, "steps": 2})


@pytest.mark.parametrize(
    ("arguments", "code", "facts"),
    [
        ({"module": DATA}, "not_a_module", ["tuple"]),
        ({"module": nn.LazyLinear(3)}, "module_without_weights", ['"weight"']),
        ({"module": nn.Linear(3, 2)}, "user_code_failed", ["the module", "(4, 1, 8, 8)"]),
        ({"data": INPUTS}, "not_a_dataset", ["(inputs, labels)"]),
        ({"data": (list(INPUTS), LABELS[1:])}, "label_count_mismatch", [60, 59]),
        ({"data": (INPUTS, LABELS + 0.5)}, "invalid_label", ["data, row 1", 'targets="numbers"']),
        ({"data": (INPUTS[:5], LABELS[:5])}, "spare_outputs", ['accept="spare_outputs"']),
        ({"data": (["a", "b", "c"], [0, 1, 1])}, "missing_tokenizer", ["tokenizer="]),
        ({"data": (INPUTS[9:10], [9]), "condition": {"adapt": "tent"}}, "too_few_examples", ["one example"]),
        ({"train": (INPUTS, LABELS - 1)}, "invalid_label", ["train, row 1"]),
        ({"train": DATA}, "seen_images", ["data is the same as train"]),
        ({"trian": TRAIN}, "unknown_option", ['"train"']),
        ({"condition": LABELS}, "not_a_mapping", ["(inputs, labels)"]),
        ({"condition": {"a": ZERO}}, "unknown_key", ["conditions="]),
        ({"condition": "zero", "conditions": {"zeros": ZERO}}, "unknown_condition", ['"zeros"']),
        ({"condition": {"swap": "same_class"}}, "no_training_split", ["train="]),
        ({"condition": {"ablate": "mean", "layers": "stem"}}, "no_training_split", ["train="]),
        ({"condition": ZERO | {"layers": "stern"}}, "unknown_layer", ['"stem"', "the module"]),
        ({"condition": ZERO | {"layers": nn.ReLU()}}, "invalid_value", ["named_modules"]),
        ({"condition": {"add": torch.ones(7), "layers": "stem"}}, "direction_width_mismatch", ["the vector has 7"]),
        ({"condition": {"modify": lambda module: None}}, "idle_condition", ['accept="idle_condition"']),
        ({"condition": {"transform": abs, "options": {"x": INPUTS}}}, "invalid_value", ["functools.partial"]),
        ({"condition": {"attack": "pgd", "ball": {"linf": 0.1}, "step": 1e-4}}, "weak_attack", ["accept="]),
        ({"condition": {"swap": "same_class"}, "measure": "probe", "train": TRAIN}, "label_leak", ['{"shuffle": ']),
        ({"condition": {"add": [[1], [1, 2]], "layers": "stem"}}, "direction_not_numbers", ["one tensor"]),
        ({"measure": "perplexity"}, "not_a_language_model", ["tokenizer="]),
        ({"measure": "acuracy"}, "invalid_choice", ['"accuracy"']),
        ({"seed": -1}, "invalid_seeds", ["seed="]),
    ],
)
def test_a_mistake_or_a_flaw_is_an_error_about_the_arguments(module, arguments, code, facts):
    with raises(code, *facts) as caught:
        hypotest.measure(**{"module": module, "data": DATA} | arguments)
    assert not re.search(r"\bplan\b|yaml|in memory>|\.py:|test_share|model \"", str(caught.value))


@pytest.mark.slow
def test_a_remedy_is_rewritten_as_python_without_changing_the_words_in_its_strings():
    assert _to_python_syntax("Write {label: true_label, chat: true}.") == 'Write {"label": "true_label", "chat": True}.'


def test_a_first_call_imports_no_library_for_statistics_or_figures():
    program = (
        "import sys, hypotest; assert 'torch' not in sys.modules; import torch\n"
        "hypotest.measure(torch.nn.Linear(2, 2), (torch.eye(2), [0, 1]))\n"
        "assert not {'pymc', 'matplotlib', 'scipy.stats', 'sklearn', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
