"""Circuits, a position for each example, and sweeps over positions, against plain hooks on one example at a time."""

import contextlib
import csv
import itertools
import subprocess
import sys

import numpy as np
import pytest
import torch

import hypotest
from hypotest.lab.data.readers.digits import read_digits
from hypotest.reporting.sections.sweep_maps import _format_token
from hypotest.sources.networks.keys import procedure_key
from tests.checks import codes, find_note, raises
from tests.interventions.studies import close, on_texts, prepared, rows, scores, tiny, write, write_rows
from tests.interventions.test_transformers import ByHand
from tests.study.results import claim, text_of

ALL_HEADS = list(itertools.product(range(3), range(4)))
GRID = {"layers": "transformer.h.*", "sweep": ["each_layer", "each_position"]}


def keeping(plain, row, kept, at=slice(None), layers=range(3), patch_from=None):
    """Score a row with all heads of `layers` but the `kept` ones set to zero, or patched from another text."""
    values = {layer: plain.heads(row[patch_from], layer) if patch_from else None for layer in layers}

    def hook(layer, given):
        changed = given[0].clone().unflatten(2, (4, -1))
        for head in range(4):
            if (layer, head) not in kept:
                changed[0, at, head] = values[layer][at, head] if patch_from else 0
        return changed.flatten(2)

    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(plain.merging(layer).register_forward_pre_hook(lambda _, x, n=layer: hook(n, x)))
        return plain.score(row)


def block_output(plain, text, layer):
    seen = []
    with plain.model.transformer.h[layer].register_forward_hook(lambda _, x, y: seen.append(y[0].clone())):
        plain.logits(text)
    return seen[0]


def with_block_output(plain, row, layer, at, value, text="prompt"):
    def hook(_, x, y):
        y[0, at] = value

    with plain.model.transformer.h[layer].register_forward_hook(hook):
        return plain.score(row, text)


def test_a_circuit_keeps_its_heads_and_its_control_keeps_as_many_random_ones(tmp_path):
    plain = ByHand(tmp_path, "gpt2")
    write_rows(tmp_path, listed := rows(30))
    circuit, kept = {"keep_only": {"heads": {"0": [1], "2": [0, 3]}}}, {(0, 1), (2, 0), (2, 3)}
    conditions = {
        "circuit": {"ablate": "zero", **circuit},
        "patched": {"ablate": "patch", "from": "other", "position": "last", **circuit},
        "one": {"ablate": "zero", "keep_only": {"heads": {"1": 2}}, "layers": "transformer.h.[12]"},
        "any": {"like": "one"},
        "late": {"like": "one", "among": "transformer.h.2"},
        # At position 1, the last layer has no effect. So this circuit has one head that counts.
        "early": {"ablate": "zero", "position": 1, **circuit},
        "any_early": {"like": "early"},
    }
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))
    close(actual["circuit"], [keeping(plain, row, kept) for row in listed])
    close(actual["patched"], [keeping(plain, row, kept, at=-1, patch_from="other") for row in listed])
    close(actual["one"], [keeping(plain, row, {(1, 2)}, layers=(1, 2)) for row in listed])

    def drawn(name, candidates, **where):
        """Return the heads that were kept, by finding the single head that gives each example its score."""
        heads = set()
        for row, value in zip(listed, actual[name], strict=True):
            errors = [abs(keeping(plain, row, {head}, **where) - value) for head in candidates]
            assert min(errors) < 1e-5
            heads.add(candidates[np.argmin(errors)])
        return heads

    assert {(1, 2), (1, 0), (2, 1)} < drawn("any", ALL_HEADS[4:], layers=(1, 2))  # The circuit's own head too.
    assert len(drawn("late", ALL_HEADS[8:], layers=(1, 2))) == 4
    assert len(drawn("any_early", ALL_HEADS[:8], at=1)) > 4


def test_the_last_layer_counts_at_every_position_under_perplexity(tmp_path):
    plain = ByHand(tmp_path, "gpt2")
    model, tokenizer = tiny(tmp_path, "gpt2")
    text = rows()[0]["prompt"]
    tokens = tokenizer(text, return_tensors="pt")["input_ids"]

    def measure(condition, **options):
        return hypotest.measure(model, [text], condition, "perplexity", tokenizer=tokenizer, **options)

    @torch.no_grad()
    def perplexity(row, text=None):
        return plain.model(tokens, labels=tokens).loss.exp().item()

    plain.score = perplexity
    circuit = {"ablate": "zero", "keep_only": {"heads": {2: [3]}}, "position": 1}
    expected = np.array([keeping(plain, None, {head}, at=1) for head in ALL_HEADS])
    close(measure(circuit).value, expected[-1])
    values = measure({"like": circuit}, seed=range(12))["value"].to_numpy()
    drawn = abs(values[:, None] - expected).argmin(1)
    close(values, expected[drawn])  # Each random circuit keeps one head, as the circuit does.
    assert {ALL_HEADS[index][0] for index in drawn} == {0, 1, 2}

    last_layer = {"ablate": "zero", "layers": "transformer.h.2", "position": 1}
    close(measure(last_layer).value, with_block_output(plain, None, 2, 1, 0))
    with raises("ablation_without_effect"):
        hypotest.measure(model, ([text], [" Ben"]), last_layer, ["perplexity", "nll"], tokenizer=tokenizer)
    with raises("ablation_without_effect"):
        measure(last_layer | {"position": -1, "sweep": "each_position"})


def test_each_example_has_its_own_position(tmp_path):
    plain = ByHand(tmp_path, "gpt2")
    # The answer is the second name. It follows none, one or two fillers.
    listed = [
        row | {"at": 2 + i % 3, "back": [-1, -5, 0][i % 3], "name": row["answer"]} for i, row in enumerate(rows())
    ]
    write_rows(tmp_path, listed)
    site = {"layers": "transformer.h.1", "position": {"column": "at"}}
    conditions = {
        "zero": {"ablate": "zero", **site},
        "negative": {"ablate": "zero", **site, "position": {"column": "back"}},
        "word": {"ablate": "zero", **site, "position": {"column": "name"}},
        "patch": {"ablate": "patch", "from": "other", **site},
        "mean": {"ablate": "mean", "from": "test", **site},
        "resample": {"ablate": "resample", "from": "test", **site},
        "swapped": {"text": "other"},
        "back": {"ablate": "patch", "from": "intact", **site, "position": {"column": "name"}},
        "restored": ["swapped", "back"],
        "head": {"ablate": "zero", "heads": {"0": 1}, "position": {"column": "back"}},
        "any": {"like": "head"},
    }
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))
    own = torch.stack([block_output(plain, row["prompt"], 1)[row["at"]] for row in listed])
    for index, row in enumerate(listed):
        at = row["at"]
        expected = {
            "zero": with_block_output(plain, row, 1, at, 0),
            "negative": with_block_output(plain, row, 1, row["back"], 0),
            "word": with_block_output(plain, row, 1, at, 0),
            "patch": with_block_output(plain, row, 1, at, block_output(plain, row["other"], 1)[at]),
            "mean": with_block_output(plain, row, 1, at, own.mean(0)),
            "restored": with_block_output(plain, row, 1, at, own[index], text="other"),
        }
        close([actual[name][index] for name in expected], list(expected.values()))
        donors = [with_block_output(plain, row, 1, at, value) for i, value in enumerate(own) if i != index]
        assert pytest.approx(actual["resample"][index], abs=1e-5) in donors
        # The control draws from the last layer only where the example's position is its last token.
        others = [head for head in ALL_HEADS[: 12 if row["back"] == -1 else 8] if head != (0, 1)]
        controls = [plain.ablated(row, layer, [head], 0, at=row["back"]) for layer, head in others]
        assert pytest.approx(actual["any"][index], abs=1e-5) in controls


def test_numbers_in_a_csv_file_are_indices_unless_they_could_be_words(tmp_path):
    import tokenizers
    import transformers

    plain = ByHand(tmp_path, "gpt2")
    # Here a text is split into characters, so that a word has several tokens and may be part of another.
    letters = tokenizers.Tokenizer(tokenizers.models.WordLevel({c: i for i, c in enumerate("? abc012東京")}, "?"))
    letters.pre_tokenizer = tokenizers.pre_tokenizers.Split("", "isolated")
    letters.decoder = tokenizers.decoders.Fuse()
    plain.tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, unk_token="?")
    plain.tokenizer.save_pretrained(tmp_path / "gpt2")
    prompts = [f"abc ab 1 東京{a}{b} " for a, b in itertools.product("c02", repeat=2)]
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        table = [[prompt, "a", "ab", "東", "1", "3.0"] for prompt in prompts]
        csv.writer(file).writerows([["prompt", "answer", "word", "east", "digit", "at"], *table])
    entries = on_texts("gpt2", path="rows.csv")
    cases = {5: {"column": "word"}, 9: {"column": "east"}, 3: {"column": "at"}}
    cases |= {7: {"column": "digit", "holds": "words"}, 1: {"column": "digit", "holds": "indices"}}
    conditions = {f"at{at}": {"ablate": "zero", "heads": {"0": 0}, "position": case} for at, case in cases.items()}
    plain.score = lambda row, text: plain.logits(row[text]).log_softmax(0)[2].item()
    actual = scores(tmp_path, conditions, **entries)
    for at in cases:
        close(actual[f"at{at}"], [plain.ablated({"prompt": row[0]}, 0, [0], 0, at=at) for row in table])
    with raises("ambiguous_position_column", "holds: indices"):
        prepared(write(tmp_path, {"c": conditions["at1"] | {"position": {"column": "digit"}}}, **entries))


@pytest.mark.parametrize("lengths", [pytest.param("equal", marks=pytest.mark.slow), "different"])
def test_a_grid_has_every_layer_and_position_and_zeros_where_nothing_depends_on_them(tmp_path, lengths):
    plain = ByHand(tmp_path, "gpt2")
    write_rows(tmp_path, listed := rows(36)[::3] if lengths == "equal" else rows(12))
    positions = range(7) if lengths == "equal" else [0, *range(-6, 0)]
    conditions = {
        "grid": {"ablate": "patch", "from": "other", **GRID},
        "alone": {"ablate": "zero", "heads": {"1": [0, 3]}, "sweep": "each_position"},
        "heads": {
            "ablate": "zero",
            "heads": {"2": [1]},
            "position": [1, "last"],
            "sweep": ["each_position", "each_head"],
        },
    }
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))
    assert len(actual) == 1 + 3 * 7 + 7 + 2
    for layer, at in itertools.product(range(3), positions):
        patches = [block_output(plain, row["other"], layer)[at] for row in listed]
        values = actual[f"grid[transformer.h.{layer}, {at}]"]
        close(
            values,
            [with_block_output(plain, row, layer, at, patch) for row, patch in zip(listed, patches, strict=True)],
        )
        if layer == 2 and at != positions[-1]:
            assert (values == actual["intact"]).all()
    for at in positions:
        close(actual[f"alone[{at}]"], [plain.ablated(row, 1, [0, 3], 0, at=at) for row in listed])
    close(actual["heads[L2H1, -1]"], [plain.ablated(row, 2, [1], 0, at=-1) for row in listed])


def test_a_grid_runs_the_earlier_layers_once(tmp_path, monkeypatch):
    ByHand(tmp_path, "gpt2")
    from transformers.models.gpt2.modeling_gpt2 import GPT2MLP

    write_rows(tmp_path, rows(36)[::3])
    full_batches, forward = [], GPT2MLP.forward
    plan = prepared(write(tmp_path, {"grid": {"ablate": "zero", **GRID}}, **on_texts("gpt2")))
    monkeypatch.setattr(GPT2MLP, "forward", lambda self, x: full_batches.append(len(x) == 12) or forward(self, x))
    plan.experiment.run("version", "run", None, plan.workspace.listener, plan.workspace.execution)
    # Each member runs its own block and the later ones. The intact network and the recording pass run all three.
    assert sum(full_batches) <= 7 * (3 + 2 + 1) + 2 * 3


@pytest.mark.slow
def test_the_positions_of_a_vit_are_its_patches(tmp_path):
    model, _ = tiny(tmp_path, "vit")
    images, labels = (torch.from_numpy(part) for part in read_digits()[1])
    layer = next(name for name, _ in model.named_modules() if name.endswith(".0"))
    entries = {"data": "digits", "models": {"m": {"architecture": "hf:vit", "pretrained": True}}}
    actual = scores(tmp_path, {"each": {"ablate": "zero", "layers": layer, "sweep": "each_position"}}, **entries)
    assert len(actual) == 1 + 5
    with model.get_submodule(layer).register_forward_hook(lambda _, x, y: y.index_fill(1, torch.tensor(4), 0)):
        logits = model((images - 0.25) / 0.5).logits.detach()
    close(actual["each[4]"], logits.log_softmax(1)[range(len(labels)), labels])


def test_a_trial_is_the_same_however_its_ablation_is_written(tmp_path):
    ByHand(tmp_path, "gpt2")
    conditions = {
        "circuit": {"ablate": "zero", "keep_only": {"heads": {"1": 2}}, "layers": "transformer.h.1"},
        "listed": {"ablate": "zero", "heads": {"1": [0, 1, 3]}},
        "grid": {"ablate": "zero", **GRID},
        "single": {"ablate": "zero", "layers": "transformer.h.1", "position": "last"},
    }
    design = prepared(write(tmp_path, conditions, **on_texts("gpt2"))).design
    keys = {cell.condition: procedure_key(design.catalog, cell) for cell in design.cells}
    assert keys["circuit"] == keys["listed"] != keys["single"] == keys["grid[transformer.h.1, -1]"]


ONE_HEAD = {"ablate": "zero", "heads": {"0": 0}}
CIRCUIT = {"ablate": "zero", "keep_only": {"heads": {"0": [0, 1, 2, 3]}}}


@pytest.mark.parametrize(
    ("edit", "condition", "code", "facts"),
    [
        ({"at": 8}, ONE_HEAD | {"position": {"column": "at"}}, "position_out_of_range", ["row 5", '"at"', "8 tokens"]),
        ({"at": None}, ONE_HEAD | {"position": {"column": "at"}}, "invalid_position", ["row 5", '"at"']),
        ({"at": 1.5}, ONE_HEAD | {"position": {"column": "at"}}, "invalid_position", ["row 5", "1.5"]),
        ({"name": "good"}, ONE_HEAD | {"position": {"column": "name"}}, "position_word_not_found", ["row 5", "good"]),
        ({}, ONE_HEAD | {"position": {"column": "foil"}}, "position_word_not_unique", ["row 1", "2 times"]),
        ({}, ONE_HEAD | {"position": {"column": "ta"}}, "unknown_column", ['"ta"']),
        (
            {},
            ONE_HEAD | {"ablate": "patch", "from": "short", "position": {"column": "at"}},
            "token_counts_differ",
            ["row 1"],
        ),
        ({}, ONE_HEAD | {"heads": {"2": 0}, "position": {"column": "at"}}, "ablation_without_effect", []),
        (
            {},
            ONE_HEAD | {"heads": {"2": 0}, "position": [0, 1], "sweep": "each_position"},
            "ablation_without_effect",
            [],
        ),
        ({}, ONE_HEAD | {"position": {"column": "at"}, "sweep": "each_position"}, "position_column_in_sweep", []),
        ({}, ONE_HEAD | {"sweep": ["each_layer", "each_head"]}, "invalid_sweep_values", []),
        ({}, ONE_HEAD | {"sweep": ["each_layer", "each_token"]}, "invalid_choice", ["each_position"]),
        ({}, {"ablate": "zero", "layers": "lm_head", "sweep": "each_position"}, "token_count_unknown", ["lm_head"]),
        ({}, CIRCUIT | ONE_HEAD, "keep_only_with_other_sites", []),
        ({}, CIRCUIT | {"layers": "transformer.h.0"}, "circuit_keeps_all_heads", []),
        ({}, CIRCUIT | {"layers": "transformer.h.1"}, "circuit_outside_layers", ["transformer.h.0.attn"]),
        ({}, CIRCUIT | {"keep_only": {"heads": {"0": 4}}}, "unknown_head", ["head 4"]),
    ],
)
def test_what_cannot_be_right_is_refused_before_the_lock(tmp_path, edit, condition, code, facts):
    tiny(tmp_path, "gpt2")
    listed = [row | {"at": 1, "name": row["answer"]} for row in rows()]
    write_rows(tmp_path, [row | edit if index == 4 else row for index, row in enumerate(listed)])
    with raises(code, *facts):
        prepared(write(tmp_path, {"c": condition}, **on_texts("gpt2")))


def test_a_hypothesis_cannot_rest_on_a_member_without_effect(tmp_path):
    ByHand(tmp_path, "gpt2")
    vacuous = claim("grid[transformer.h.2, 0] ~ intact", measure="log_probability", margin=0.1)
    with raises("ablation_without_effect"):
        prepared(write(tmp_path, {"grid": {"ablate": "zero", **GRID}}, hypotheses={"h": vacuous}, **on_texts("gpt2")))


def test_the_report_maps_tokens_describes_a_circuit_and_recommends_only_controls_that_work(tmp_path):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, rows(60))
    conditions = {
        "circuit": {"ablate": "zero", "keep_only": {"heads": {"1": 2}}},
        "most": {"ablate": "zero", "heads": {"0": [0, 1, 2, 3], "1": [0, 1, 2]}},
        "other": {"ablate": "zero", "keep_only": {"heads": {"2": 2}}},
        "any": {"like": "other"},
        "grid": {"ablate": "zero", **GRID},
    }
    measure = {"measure": "log_probability"}
    hypotheses = {name: claim(f"{name} < intact", **measure) for name in ("circuit", "most")}
    hypotheses |= {"held": claim("other > any", **measure), "small": claim("grid ~ intact", margin=20, **measure)}
    entries = {"hypotheses": hypotheses, "show": {"map": {"terms": ["intact - grid"], **measure}}, "analysis": {}}
    result = hypotest.run(write(tmp_path, conditions, **on_texts("gpt2"), **entries), tmp_path)
    text, verdicts = text_of(result.pdf), {verdict.name: verdict for verdict in result.verdicts}
    assert "{like: circuit}" in find_note(verdicts["circuit"].warnings, "no_matched_control")
    assert "like:" not in find_note(verdicts["most"].warnings, "no_matched_control")
    assert "no_matched_control" not in codes(verdicts["held"].warnings)
    assert verdicts["small"].verdict == "supported"
    assert "outside a circuit of 1 head" in text and text.count("keeps as many heads") == 2  # Page 1 too.
    assert "of 21 tiles" in text and "thanked" in text and "7 to 9 tokens" in text
    tiles = {tile.member: tile for tile in result.verdicts.show["map"]}
    assert [(tiles[f"transformer.h.2, {at}"].mean, tiles[f"transformer.h.2, {at}"].decided) for at in (0, -2)] == [
        (0, 0)
    ] * 2
    assert tiles["transformer.h.2, -1"].decided and not any(tile.warnings for tile in tiles.values())
    program = "import sys, hypotest; assert hypotest.verify(sys.argv[1]).complete and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, result.pdf], check=True)


def test_tokens_that_cannot_be_seen_are_spelled_out():
    tokens = [" $x_1$", "\n\n", " ", "  ", "\x00", " 東京", "a" * 20]
    assert list(map(_format_token, tokens)) == ["$x_1$", r"\n\n", "␣", "␣", r"\x00", "東京", "a" * 13 + "…"]
