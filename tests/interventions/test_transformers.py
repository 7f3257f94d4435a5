"""Ablations in transformers, against plain hooks on one example at a time."""

import json
import shutil

import pytest
import torch

import hypotest
from hypotest.analysis.pairing import pair_comparison
from hypotest.analysis.trial_lookup import TrialLookup
from hypotest.lab.data.readers.digits import read_digits
from hypotest.lab.models import onednn
from tests.checks import codes, find_note, raises
from tests.interventions.studies import (
    SIZES,
    WORDS,
    close,
    measurements,
    on_texts,
    prepared,
    rows,
    scores,
    tiny,
    write,
    write_rows,
)
from tests.study.results import claim, text_of

MERGING = {
    "gpt2": ("transformer.h.{}.attn.c_proj", 6),
    "llama": ("model.layers.{}.self_attn.o_proj", 8),
    "bert": ("bert.encoder.layer.{}.attention.output.dense", 6),
}


class ByHand:
    def __init__(self, folder, kind):
        self.kind, (self.model, self.tokenizer) = kind, tiny(folder, kind)
        write_rows(folder)

    @torch.no_grad()
    def logits(self, text):
        actual = self.model(torch.tensor([self.tokenizer.encode(text)])).logits[0]
        return actual if self.kind == "bert" else actual[-1]

    def score(self, row, text="prompt"):
        label = ["good", "bad"].index(row["mood"]) if self.kind == "bert" else WORDS.index(row["answer"].strip())
        return self.logits(row[text]).log_softmax(0)[label].item()

    def merging(self, layer):
        return self.model.get_submodule(MERGING[self.kind][0].format(layer))

    def heads(self, text, layer):
        """The heads' outputs as (tokens, heads, width)."""
        seen = []
        with self.merging(layer).register_forward_pre_hook(lambda _, given: seen.append(given[0][0].clone())):
            self.logits(text)
        return seen[0].unflatten(1, (4, MERGING[self.kind][1]))

    def ablated(self, row, layer, heads, values, at=slice(None), text="prompt"):
        def hook(_, given):
            changed = given[0].clone().unflatten(2, (4, -1))
            for head in heads:
                changed[0, at, head] = values if isinstance(values, int) else values[..., head, :]
            return changed.flatten(2)

        with self.merging(layer).register_forward_pre_hook(hook):
            return self.score(row, text)


@pytest.mark.parametrize("kind", MERGING)
def test_heads_are_ablated_as_plain_hooks_do_it(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(onednn, "MIN_WEIGHT_COUNT", 1)  # so that these layers take the way of large ones
    plain, sites = ByHand(tmp_path, kind), {"heads": {"1": [0, 3]}}
    conditions = {
        "zero": {"ablate": "zero", **sites},
        "second": {"ablate": "zero", "position": 1, **sites},
        "patch": {"ablate": "patch", "from": "other", **sites},
        "last": {"ablate": "patch", "from": "short", "position": "last", **sites},
        "mean": {"ablate": "mean", "from": "test", **sites},
        "mean_last": {"ablate": "mean", "from": "test", "position": "last", **sites},
        "swapped": {"text": "other"},
        "back": {"ablate": "patch", "from": "intact", **sites},
        "restored": ["swapped", "back"],
        "each": {"ablate": "zero", "sweep": "each_head"},
        "most": {"ablate": "zero", "heads": {"1": [0, 1, 3]}},
        "kept": ["most", "back"],
        "copied": {"ablate": "patch", "from": "zero", **sites},
    }
    actual, own = scores(tmp_path, conditions, **on_texts(kind)), [plain.heads(row["prompt"], 1) for row in rows()]
    first, mean_last = (torch.stack([heads[at] for heads in own]).mean(0) for at in (0, -1))
    others = torch.cat([heads[1:] for heads in own]).mean(0)

    def mean(row):
        return torch.stack([first, *[others] * (len(plain.tokenizer.encode(row["prompt"])) - 1)])

    expected = {
        "intact": plain.score,
        "zero": lambda row: plain.ablated(row, 1, [0, 3], 0),
        "second": lambda row: plain.ablated(row, 1, [0, 3], 0, at=1),
        "patch": lambda row: plain.ablated(row, 1, [0, 3], plain.heads(row["other"], 1)),
        "last": lambda row: plain.ablated(row, 1, [0, 3], plain.heads(row["short"], 1)[-1], at=-1),
        "mean": lambda row: plain.ablated(row, 1, [0, 3], mean(row)),
        "mean_last": lambda row: plain.ablated(row, 1, [0, 3], mean_last, at=-1),
        "swapped": lambda row: plain.score(row, "other"),
        "restored": lambda row: plain.ablated(row, 1, [0, 3], plain.heads(row["prompt"], 1), text="other"),
        "kept": lambda row: plain.ablated(row, 1, [1], 0),
        "copied": lambda row: plain.ablated(row, 1, [0, 3], 0),
        "each[L0H2]": lambda row: plain.ablated(row, 0, [2], 0),
        "each[L2H1]": lambda row: plain.ablated(row, 2, [1], 0),
    }
    for name, score in expected.items():
        close(actual[name], list(map(score, rows())))
    assert sum(name.startswith("each[") for name in actual) == 12
    assert abs(actual["zero"] - actual["intact"]).max() > 0.01


def test_the_mean_is_by_position_where_texts_have_one_length_and_the_report_says_which(tmp_path):
    plain, conditions = ByHand(tmp_path, "gpt2"), {"mean": {"ablate": "mean", "from": "test", "heads": {"1": 2}}}
    plan = write(tmp_path, conditions, **on_texts("gpt2"))
    find_note(measurements(plan).warnings(), "first_token_mean_separate")
    write_rows(tmp_path, alike := rows()[::3])
    mean = torch.stack([plain.heads(row["prompt"], 1) for row in alike]).mean(0)
    close(scores(tmp_path, conditions, **on_texts("gpt2"))["mean"], [plain.ablated(row, 1, [2], mean) for row in alike])
    find_note(measurements(plan).warnings(), "mean_per_position")


def test_a_control_and_a_resample_draw_among_the_others(tmp_path):
    plain = ByHand(tmp_path, "gpt2")
    conditions = {
        "one": {"ablate": "zero", "heads": {"1": 2}},
        "any": {"like": "one"},
        "near": {"like": "one", "among": "transformer.h.1"},
        "drawn": {"ablate": "resample", "from": "test", "heads": {"1": 2}},
        "each": {"ablate": "zero", "sweep": "each_head"},
    }
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))

    def drawn(name):
        singles = {own[5:-1]: values for own, values in actual.items() if own.startswith("each[")}
        return [next(h for h, values in singles.items() if values[i] == value) for i, value in enumerate(actual[name])]

    assert len(set(drawn("any")) - {"L1H2"}) == len(set(drawn("any"))) > 5
    assert set(drawn("near")) == {"L1H0", "L1H1", "L1H3"}
    for index, row in enumerate(rows()[:6]):
        others = [other for i, other in enumerate(rows()) if i != index and i % 3 == index % 3]
        possible = [plain.ablated(row, 1, [2], plain.heads(other["prompt"], 1)) for other in others]
        assert pytest.approx(actual["drawn"][index], abs=1e-5) in possible


def test_the_measures_of_a_language_model(tmp_path):
    plain = ByHand(tmp_path, "gpt2")
    measures = {
        "gap": {"measure": "logit_difference", "against": "foil"},
        "margin": {"measure": "logit_difference"},
        "kl": {"measure": "divergence", "from": "swapped"},
    }
    actual = scores(tmp_path, {"swapped": {"text": "other"}}, measures, **on_texts("gpt2"))
    for index, row in enumerate(rows()):
        logits, (right, wrong) = plain.logits(row["prompt"]), (WORDS.index(row[k].strip()) for k in ("answer", "foil"))
        p, q = plain.logits(row["other"]).softmax(0), logits.softmax(0)
        close(actual["intact", "gap"][index], logits[right] - logits[wrong])
        close(actual["intact", "margin"][index], logits[right] - max(v for k, v in enumerate(logits) if k != right))
        close(actual["intact", "kl"][index], (p * (p / q).log()).sum())
    assert not actual["swapped", "kl"].any()


def test_a_vit_takes_its_published_normalisation_and_a_module_may_return_a_tuple(tmp_path):
    model, _ = tiny(tmp_path, "vit")
    images, labels = (torch.from_numpy(part) for part in read_digits()[1])
    attention = [name for name, _ in model.named_modules() if name.endswith(".attention")]
    conditions = {
        "head": {"ablate": "zero", "heads": {"2": [1]}, "position": "first"},
        "whole": {"ablate": "zero", "layers": attention[0], "channels": [0, 5]},
    }
    actual = scores(tmp_path, conditions, data="digits", models={"m": {"architecture": "hf:vit", "pretrained": True}})

    @torch.no_grad()
    def score():
        return model((images - 0.25) / 0.5).logits.log_softmax(1)[range(len(labels)), labels]

    close(actual["intact"], score())

    def silence(_, given):
        given[0][:, 0, 6:12] = 0

    with model.get_submodule(f"{attention[2]}.o_proj").register_forward_pre_hook(silence):
        close(actual["head"], score())
    with model.get_submodule(attention[0]).register_forward_hook(
        lambda _, x, y: (y[0].index_fill(2, torch.tensor([0, 5]), 0), *y[1:])
    ):
        close(actual["whole"], score())


def test_a_sweep_runs_the_earlier_layers_once_and_gives_the_bits_of_single_runs(tmp_path, monkeypatch):
    ByHand(tmp_path, "gpt2")
    from transformers.models.gpt2.modeling_gpt2 import GPT2MLP

    calls, forward = [], GPT2MLP.forward
    monkeypatch.setattr(GPT2MLP, "forward", lambda self, x: calls.append(1) or forward(self, x))
    counts, results = [], []
    for replays in (True, False):
        shutil.rmtree(tmp_path / "trials", ignore_errors=True)
        if not replays:
            monkeypatch.setattr(
                "hypotest.lab.models.inspection.activation_layouts.ActivationInspector.layers_before", lambda *_: ()
            )
        calls.clear()
        results.append(scores(tmp_path, {"each": {"ablate": "zero", "sweep": "each_head"}}, **on_texts("gpt2")))
        counts.append(len(calls))
    assert all((results[0][name] == values).all() for name, values in results[1].items())
    assert counts[0] < counts[1]


@pytest.mark.parametrize(
    ("edit", "conditions", "code", "facts"),
    [
        ({"answer": "Anna"}, {}, "answer_merges_with_prompt", ["row 5"]),
        ({"prompt": "so " * 17}, {}, "invalid_text_length", ["row 5", '"prompt"', "17 tokens", "hf:./gpt2", "1 to 16"]),
        ({"prompt": None}, {}, "empty_text", ["row 5", '"prompt"']),
        (
            {"other": "so"},
            {"c": {"ablate": "patch", "from": "other", "heads": {"0": 0}}},
            "token_counts_differ",
            ["row 5", "8 tokens", "has 1"],
        ),
        (
            {"prompt": "so"},
            {"c": {"ablate": "resample", "from": "test", "heads": {"0": 0}}},
            "no_donor_example",
            ["row 5", "1 token"],
        ),
        (
            {"prompt": "so"},
            {"c": {"ablate": "zero", "heads": {"0": 0}, "position": 2}},
            "position_out_of_range",
            ["row 5"],
        ),
        ({}, {"c": {"ablate": "patch", "from": "others", "heads": {"0": 0}}}, "unknown_column", ['"other"']),
        ({}, {"c": {"ablate": "zero", "heads": {"3": 0}}}, "unknown_attention_layer", ['"3"']),
        ({}, {"c": {"ablate": "zero", "heads": {"0": 4}}}, "unknown_head", ["head 4"]),
        ({}, {"c": {"ablate": "zero", "layers": "transformer.h"}}, "unknown_layer", ['"transformer.h.*"']),
        ({}, {"c": {"ablate": "mean", "heads": {"0": 0}}}, "no_training_split", ["from: test"]),
        ({}, {"c": {"ablate": "zero", "layers": "transformer.h.0.attn.attn_dropout"}}, "layer_never_reached", []),
        ({}, {"c": {"ablate": "zero", "layers": "lm_head", "position": 0}}, "no_token_axis", []),
        ({"answer": " Zed"}, {}, "answer_not_in_vocabulary", ["row 5"]),
        ({}, {"c": {"ablate": "zero", "heads": {"2": 0}, "position": 1}}, "ablation_without_effect", ["position"]),
        (
            {},
            {"a": {"ablate": "zero", "layers": "*.h.[01].mlp", "position": 1}, "b": {"like": "a"}},
            "too_few_control_sites",
            ["2 other"],
        ),
        (
            {},
            {"a": {"ablate": "zero", "heads": {"0": 0}}, "b": {"ablate": "zero", "heads": {"1": 0}}}
            | {"both": ["a", "b"], "c": {"like": "both"}},
            "overlapping_matched_controls",
            [],
        ),
        ({}, {"c": {"attack": "fgsm", "ball": {"linf": 0.1}}}, "inputs_lack_gradients", []),
    ],
)
def test_what_cannot_be_right_is_refused_before_the_lock(tmp_path, edit, conditions, code, facts):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, [row | edit if index == 4 else row for index, row in enumerate(rows())])
    with raises(code, *facts):
        prepared(write(tmp_path, conditions, **on_texts("gpt2")))


def test_a_model_needs_its_own_head_names_and_no_code(tmp_path):
    import transformers

    model, _ = tiny(tmp_path, "bert")
    write_rows(tmp_path, [row | {"mood": row["mood"].replace("good", "fine")} for row in rows()])
    with raises("label_output_mismatch", '"fine"'):
        prepared(path := write(tmp_path, {}, **on_texts("bert")))
    write_rows(tmp_path)
    before = prepared(path).inputs.hashes["m"].hub_config
    config = json.loads((file := tmp_path / "bert/config.json").read_text())
    file.write_text(json.dumps(config | {"num_attention_heads": 2}))
    assert prepared(path).inputs.hashes["m"].hub_config != before
    (tmp_path / "bert/code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    file.write_text(json.dumps(config | {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}))
    with raises("remote_code_refused"):
        prepared(path)
    assert not (tmp_path / "ran").exists()
    transformers.BertModel(model.config).save_pretrained(tmp_path / "bert")
    with raises("missing_pretrained_weights", "classifier"):
        prepared(path)


def test_a_text_classifier_is_fine_tuned_for_each_seed(tmp_path):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, [row | {"prompt": f"{row['mood']} {row['prompt']}"} for row in rows(90)])
    model = {"architecture": "hf:gpt2", "options": {"pretrained": True, "resid_pdrop": 0.0}, "seeds": [3]}
    model["train"] = {"epochs": 12, "batch": 24, "optimizer": "adamw", "lr": 0.01}
    entries = {"data": {"path": "rows.jsonl", "text": "prompt", "label": "mood"}, "models": {"m": model}}
    assert scores(tmp_path, {}, {"accuracy": {"measure": "accuracy"}}, **entries)["intact"].mean() > 0.9


def test_the_report_has_prompts_a_map_and_a_note_on_the_missing_control(tmp_path):
    (tmp_path / "jane-doe").mkdir()
    tiny(tmp_path / "jane-doe", "gpt2")
    write_rows(tmp_path, rows(60))
    conditions = {
        "one": {"ablate": "zero", "heads": {"1": 2}},
        "two": {"ablate": "zero", "heads": {"1": 3}},
        "any": {"like": "one"},
        "each": {"ablate": "zero", "sweep": "each_head"},
    }
    entries = on_texts("jane-doe/gpt2") | {
        "hypotheses": {"held": claim("one < any"), "bare": claim("two < intact")},
        "show": {"heads": {"terms": ["intact - each"]}},
        "analysis": {},
    }
    result = hypotest.run(write(tmp_path, conditions, **entries), tmp_path, anonymous=True)
    text, notes = text_of(result.pdf), {own.name: codes(own.warnings) for own in result.verdicts}
    assert "no_matched_control" in notes["bare"] and "no_matched_control" not in notes["held"]
    assert "60 test prompts" in text and "of 12 heads whose difference" in text and "image" not in text
    assert all(low < own.mean < high for own in result.verdicts.show["heads"] for low, high in [own.ci_examples])
    assert b"jane-doe" not in result.pdf.read_bytes() and "jane-doe" not in text
    assert hypotest.verify(result.pdf).complete


def test_two_published_models_pair_prompt_by_prompt(tmp_path):
    plains = {kind: ByHand(tmp_path, kind) for kind in ("gpt2", "llama")}
    models = {kind: on_texts(kind)["models"]["m"] for kind in plains}
    entries = on_texts("gpt2") | {
        "models": models,
        "show": {},
        "hypotheses": {"h": claim("gpt2.intact > llama.intact")},
    }
    design = prepared(path := write(tmp_path, {}, **entries)).design
    paired = pair_comparison(TrialLookup(design, measurements(path)), design.hypotheses[0].comparisons[0])
    close(paired.sample.values, [plains["gpt2"].score(row) - plains["llama"].score(row) for row in rows()])


def test_a_control_draws_no_site_that_the_outputs_do_not_depend_on(tmp_path):
    ByHand(tmp_path, "gpt2")
    sites = {
        name: {"ablate": "zero", "layers": f"transformer.h.{name[-1]}.mlp", "position": 1} for name in ("m0", "m1")
    }
    actual = scores(tmp_path, sites | {"any": {"like": "m0"}}, **on_texts("gpt2"))
    assert (actual["any"] == actual["m1"]).all()


def test_the_tokens_are_not_taken_for_the_channels_where_they_are_as_many_as_the_experts(tmp_path):
    import transformers

    plain = ByHand(tmp_path, "llama")
    config = transformers.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=7)
    plain.model = transformers.MixtralForCausalLM(config).eval()
    plain.model.save_pretrained(tmp_path / "llama")
    actual = scores(tmp_path, {"c": {"ablate": "zero", "layers": "model.layers.0", "channels": 1}}, **on_texts("llama"))
    with plain.model.model.layers[0].register_forward_hook(lambda _, x, y: y.index_fill(2, torch.tensor(1), 0)):
        close(actual["c"], list(map(plain.score, rows())))


def test_another_column_makes_no_seen_trial_unseen_and_an_edited_one_is_measured_again(tmp_path):
    ByHand(tmp_path, "gpt2")
    conditions = {"swapped": {"text": "other"}}
    before, seen = (
        scores(tmp_path, conditions, **on_texts("gpt2")),
        prepared(tmp_path / "study.yaml").inputs.hashes["m"],
    )
    write_rows(tmp_path, [row | {"note": "x", "other": row["short"]} for row in rows()])
    assert (scores(tmp_path, conditions, **on_texts("gpt2"))["swapped"] != before["swapped"]).all()
    assert prepared(tmp_path / "study.yaml").inputs.hashes["m"].data == seen.data
