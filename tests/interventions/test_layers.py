"""Ablations of layers and channels in users' networks, alone and with other steps, against plain hooks."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from hypotest.lab.data.readers.digits import read_digits
from hypotest.spec.progress import ProgressTracker
from tests.checks import codes, raises
from tests.interventions import nets
from tests.interventions.studies import close, measurements, prepared, scores, write

(TRAIN, _), (IMAGES, LABELS) = (map(torch.from_numpy, part) for part in read_digits())


def own(folder, kind, **options):
    shutil.copy(Path(nets.__file__), folder)
    model = {"architecture": "nets.py:build", "options": {"kind": kind, **options}, "pretrained": True}
    return {"data": {"name": "digits", "normalize": "none"}, "models": {"m": model}}


def score(module, images=IMAGES):
    with torch.no_grad():
        return module(images).log_softmax(1)[range(len(LABELS)), LABELS]


def output(module, layer, images):
    seen = []
    with torch.no_grad(), layer.register_forward_hook(lambda _, x, y: seen.append(y.clone())):
        module(images)
    return seen[0]


def replacing(layer, values, channels=slice(None)):
    def hook(_, given, result):
        result = result.clone()
        result[:, channels] = values if isinstance(values, int) else values[:, channels]
        return result

    return layer.register_forward_hook(hook)


def test_layers_and_channels(tmp_path):
    module, site = nets.build("Convolutional"), {"layers": "blocks.1.bn"}
    conditions = {
        "zero": {"ablate": "zero", **site},
        "channels": {"ablate": "zero", "layers": "blocks.1", "channels": [1, 6]},
        "twice": {"ablate": "zero", "layers": "blocks.0.relu", "channels": 2},
        "mean": {"ablate": "mean", **site},
        "dim": {"transform": "nets.py:halved"},
        "patch": {"ablate": "patch", "from": "dim", "channels": [0, 1, 2], **site},
        "dim_mean": ["dim", "mean"],
        "both": ["twice", "mean"],
        "layer": {"ablate": "zero", "layers": "blocks.*", "channels": 3, "sweep": "each_layer"},
        "channel": {"ablate": "mean", "sweep": "each_channel", **site},
    }
    actual, layer = scores(tmp_path, conditions, **own(tmp_path, "Convolutional")), module.blocks[1].bn
    mean = output(module, layer, TRAIN).mean(0, keepdim=True)
    hooks = {
        "zero": (layer, 0),
        "channels": (module.blocks[1], 0, [1, 6]),
        "twice": (module.blocks[0].relu, 0, 2),
        "mean": (layer, mean),
        "patch": (layer, output(module, layer, IMAGES / 2), [0, 1, 2]),
        "layer[blocks.2]": (module.blocks[2], 0, 3),
        "channel[7]": (layer, mean, 7),
    }
    for name, hook in hooks.items():
        with replacing(*hook):
            close(actual[name], score(module))
    with replacing(*hooks["twice"]), replacing(*hooks["mean"]):
        close(actual["both"], score(module))
    with replacing(layer, output(module, layer, TRAIN / 2).mean(0, keepdim=True)):
        close(actual["dim_mean"], score(module, IMAGES / 2))
    assert [sum(name.startswith(f"{family}[") for name in actual) for family in ("layer", "channel")] == [3, 8]


def test_an_attack_and_a_swap_see_only_the_ablations_before_them(tmp_path):
    module = nets.build("Convolutional")
    conditions = {
        "off": {"ablate": "zero", "layers": "blocks.0", "channels": [0, 1, 2, 3]},
        "fgsm": {"attack": "fgsm", "ball": {"linf": 0.1}},
        "anew": {"swap": {"from": "test"}, "batch": 1000},
        **{f"{a}_{b}": [a, b] for other in ("fgsm", "anew") for a, b in (("off", other), (other, "off"))},
    }
    actual = scores(tmp_path, conditions, **own(tmp_path, "Convolutional"))

    def attacked():
        images = IMAGES.clone().requires_grad_()
        nn.functional.cross_entropy(module(images), LABELS, reduction="sum").backward()
        return (IMAGES + 0.1 * images.grad.sign()).clamp(0, 1)

    def recalibrate():
        for block in module.blocks:
            block.bn.momentum = 1.0
        score(module.train())
        module.eval()

    def off():
        return replacing(module.blocks[0], 0, [0, 1, 2, 3])

    unseeing = attacked()
    with off():
        for name, images in (("fgsm_off", unseeing), ("off_fgsm", attacked())):
            assert (
                abs(actual[name] - score(module, images).numpy()) < 1e-4
            ).mean() > 0.98  # a gradient's sign may round
    recalibrate()
    with off():
        close(actual["anew_off"], score(module))
        recalibrate()
        close(actual["off_anew"], score(module))


def test_a_control_draws_others_of_the_same_kind_for_each_seed_and_example(tmp_path):
    conditions = {
        "layer": {"ablate": "zero", "layers": "blocks.*.bn", "sweep": "each_layer"},
        "channel": {"ablate": "zero", "layers": "stem", "sweep": "each_channel"},
        "layers": {"like": "layer"},
        "channels": {"like": "channel[2]"},
    }
    entries = own(tmp_path, "Convolutional")
    actual = scores(tmp_path, conditions, **entries)
    others = {
        "layers[blocks.1.bn]": ["layer[blocks.0.bn]", "layer[blocks.2.bn]"],
        "channels": [f"channel[{channel}]" for channel in range(8) if channel != 2],
    }
    for name, pool in others.items():
        matches = torch.tensor([(abs(actual[other] - actual[name]) < 1e-6).tolist() for other in pool])
        assert matches.any(0).all()
        assert matches.float().mean(1).tolist() == pytest.approx([1 / len(pool)] * len(pool), abs=0.07)
    entries["models"]["m"]["seeds"] = [5]
    assert (scores(tmp_path, conditions, **entries)["channels"] != actual["channels"]).mean() > 0.7


def test_a_network_that_cannot_be_replayed_takes_the_plain_way_and_says_so(tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(ProgressTracker, "warn", lambda _, warning: told.append(warning))
    module = nets.build("Hiding")
    actual = scores(
        tmp_path, {"each": {"ablate": "zero", "layers": "two", "sweep": "each_channel"}}, **own(tmp_path, "Hiding")
    )
    with replacing(module.two, 0, 4):
        close(actual["each[4]"], score(module))
    assert codes(told) == ["early_layers_not_shared"]


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_head_of_torchs_attention_is_as_if_its_values_were_zero(tmp_path, batch_first):
    conditions = {
        "each": {"ablate": "zero", "sweep": "each_head"},
        "token": {"ablate": "zero", "layers": "encoder.layers.0.linear1", "position": [0, 5]},
    }
    actual = scores(tmp_path, conditions, **own(tmp_path, "Encoder", batch_first=batch_first))
    module = nets.build("Encoder", batch_first=batch_first)
    layer = module.encoder.layers[0]
    with layer.linear1.register_forward_hook(lambda _, x, y: y.index_fill(int(batch_first), torch.tensor([0, 5]), 0)):
        close(actual["token"], score(module))
    with torch.no_grad():
        layer.self_attn.in_proj_weight[30:], layer.self_attn.in_proj_bias[30:] = 0, 0
    close(actual["each[L0H1]"], score(module))


def test_heads_are_located_by_what_a_pass_computes(tmp_path):
    conditions, module = {"head": {"ablate": "zero", "heads": {"attn": 1}}}, nets.build("Attending", interleaved=False)
    with torch.no_grad():
        module.attn.proj.weight[:, 4:] = 0
    close(scores(tmp_path, conditions, **own(tmp_path, "Attending", interleaved=False))["head"], score(module))
    with raises("heads_not_located", '"attn"'):
        prepared(write(tmp_path, conditions, **own(tmp_path, "Attending", interleaved=True)))


@pytest.mark.parametrize(
    ("condition", "code", "facts"),
    [
        ({"ablate": "zero", "layers": "idle"}, "layer_never_reached", ['"idle"']),
        ({"ablate": "zero", "layers": "unused"}, "ablation_without_effect", ['"unused"']),
        ({"ablate": "zero", "layers": "stme"}, "unknown_layer", ['"m"', '"stem"']),
        ({"ablate": "zero", "layers": "stem", "channels": 8}, "channel_out_of_range", ["8 channels", "number 8"]),
        ({"ablate": "zero", "layers": "stem", "position": 0}, "no_token_axis", []),
        ({"ablate": "zero", "sweep": "each_head"}, "no_attention_heads", []),
        ({"ablate": "zero"}, "ablation_without_sites", []),
        ({"ablate": "patch", "layers": "stem", "from": "intakt"}, "data_not_text", []),
        ({"ablate": "patch", "layers": "stem", "from": "c"}, "circular_condition", []),
        ({"like": "intact"}, "control_without_ablation", []),
        ({"like": "firts"}, "unknown_condition", ['"first"']),
        ({"like": "first"}, "too_few_control_sites", ["1 other", "finds 0"]),
    ],
)
def test_a_site_that_cannot_be_ablated_is_an_error_with_its_line(tmp_path, condition, code, facts):
    conditions = {"first": {"ablate": "zero", "layers": "stem"}, "c": condition}
    with raises(code, *facts) as raised:
        prepared(write(tmp_path, conditions, **own(tmp_path, "Convolutional")))
    assert raised.value.line > 5


def test_a_patch_is_made_again_when_the_condition_that_it_draws_on_changes(tmp_path):
    def values(severity):
        conditions = {
            "noisy": {"corruption": "gaussian_noise", "severity": severity},
            "patch": {"ablate": "patch", "from": "noisy", "layers": "stem"},
        }
        measures = {"nll": {"measure": "nll"}, "kl": {"measure": "divergence", "from": "noisy"}}
        trials = measurements(write(tmp_path, conditions, measures, **own(tmp_path, "Convolutional"))).trials
        return {(row["condition"], row["measure"]): row["value"] for row in trials.iter_rows(named=True)}

    weak, strong = values(1), values(5)
    assert strong["patch", "nll"] == pytest.approx(strong["noisy", "nll"]) != weak["patch", "nll"]
    assert strong["intact", "kl"] > weak["intact", "kl"] > weak["patch", "kl"] == pytest.approx(0, abs=1e-9)
