"""Answers of several tokens, choices, perplexity and chat templates, against plain transformers code."""

import json
import math
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from scipy.special import softmax

from hypotest.lab.passes import continuations
from hypotest.plan.catalog import Cell
from tests.checks import raises
from tests.interventions.studies import (
    NAMES,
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
from tests.study.results import claim

PROJECTIONS = {"gpt2": "transformer.h.{}.attn.c_proj", "llama": "model.layers.{}.self_attn.o_proj"}
HEADS = {"heads": {"1": [0, 3]}}
TEMPLATE = (
    "[CLS]{% for message in messages %} {{ 'old' if message.role == 'user' else 'very' }} {{ message.content }} [SEP]"
    "{% endfor %}{% if add_generation_prompt %} very{% endif %}"
)


def named(*measures):
    return {name: {"measure": name} for name in measures}


def questions(count=12):
    """Return rows whose answers have one to three tokens, and that have two to four choices."""
    table = rows(count)
    for index, row in enumerate(table):
        row["answer"] += ["", " and", " so good", ""][index % 4]
        row["foil"] += ["", " so bad", " and"][index % 3]
        row["options"] = [row["foil"], row["answer"], " good", row["answer"] + " met"][: 2 + index % 3]
    return table


class Plain:
    """A tiny model that is run on one whole text at a time, with an ordinary hook on the heads of one layer."""

    def __init__(self, folder, kind="gpt2"):
        self.kind, (self.model, self.tokenizer) = kind, tiny(folder, kind)

    @torch.no_grad()
    def logits(self, text, change=None, layer=1):
        def hook(_, arguments):
            heads = arguments[0].clone().unflatten(2, (4, -1))
            change(heads[0])
            return heads.flatten(2)

        with ExitStack() as stack:
            if change:
                projection = self.model.get_submodule(PROJECTIONS[self.kind].format(layer))
                stack.enter_context(projection.register_forward_pre_hook(hook))
            return self.model(torch.tensor([self.tokenizer.encode(text)])).logits[0]

    def heads(self, text):
        """Return the outputs of the second layer's heads as (tokens, heads, width)."""
        seen = []
        self.logits(text, seen.append)
        return seen[0]

    def log_probability(self, prompt, answer, change=None, layer=1):
        tokens, start = self.tokenizer.encode(prompt + answer), len(prompt.split())
        log_probabilities = self.logits(prompt + answer, change, layer).log_softmax(1)
        return sum(log_probabilities[position - 1, tokens[position]].item() for position in range(start, len(tokens)))

    def perplexity(self, texts, change=None):
        total = sum(self.log_probability(text.split()[0], " " + text.split(" ", 1)[1], change) for text in texts)
        return math.exp(-total / sum(len(text.split()) - 1 for text in texts))


def replacing(values, at=slice(None), heads=(0, 3)):
    def change(activations):
        for head in heads:
            activations[at, head] = values if isinstance(values, int) else values[..., head, :]

    return change


@pytest.mark.parametrize("kind", PROJECTIONS)
def test_an_answer_is_summed_over_its_tokens_under_each_intervention(tmp_path, kind):
    plain, table = Plain(tmp_path, kind), questions()
    write_rows(tmp_path, table)
    conditions = {
        "zero": {"ablate": "zero", **HEADS},
        "zero_last": {"ablate": "zero", "position": "last", **HEADS},
        "patch": {"ablate": "patch", "from": "other", **HEADS},
        "patch_last": {"ablate": "patch", "from": "short", "position": "last", **HEADS},
        "mean": {"ablate": "mean", "from": "test", **HEADS},
        "swapped": {"text": "short"},
        "copied": {"ablate": "patch", "from": "zero", **HEADS},
        "each": {"ablate": "zero", "sweep": "each_head", "position": -2},
    }
    actual = scores(tmp_path, conditions, **on_texts(kind))
    own = [plain.heads(row["prompt"]) for row in table]
    first, others = torch.stack([heads[0] for heads in own]).mean(0), torch.cat([heads[1:] for heads in own]).mean(0)
    for index, row in enumerate(table):
        prompt, answer = row["prompt"], row["answer"]
        last, length = len(prompt.split()) - 1, len((prompt + answer).split())
        changes = {
            "intact": None,
            "zero": replacing(0),
            "zero_last": replacing(0, at=last),
            "patch": replacing(plain.heads(row["other"] + answer)),
            "patch_last": replacing(plain.heads(row["short"])[-1], at=last),
            "mean": replacing(torch.stack([first, *[others] * (length - 1)])),
            "copied": replacing(0),
            "each[L1H2]": replacing(0, at=last - 1, heads=[2]),
        }
        for name, change in changes.items():
            close(actual[name][index], plain.log_probability(prompt, answer, change))
        close(actual["swapped"][index], plain.log_probability(row["short"], answer))


def test_prompts_of_one_length_keep_their_means_by_position_and_donors_get_the_answer(tmp_path):
    plain, table = Plain(tmp_path), questions()[3:7:3]
    table[0]["answer"] = " Eve and so"
    write_rows(tmp_path, table)
    conditions = {kind: {"ablate": kind, "from": "test", **HEADS} for kind in ("mean", "resample")}
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))
    mean = torch.stack([plain.heads(row["prompt"]) for row in table]).mean(0)
    extended = torch.cat([mean, mean[1:].mean(0).expand(3, -1, -1)])
    for index, (row, donor) in enumerate([table, table[::-1]]):
        prompt, answer = row["prompt"], row["answer"]
        close(actual["mean"][index], plain.log_probability(prompt, answer, replacing(extended)))
        donor_heads = plain.heads(donor["prompt"] + answer)
        close(actual["resample"][index], plain.log_probability(prompt, answer, replacing(donor_heads)))


def test_accuracy_is_greedy_decoding_and_the_other_measures_follow_the_log_probability(tmp_path):
    plain, table = Plain(tmp_path), questions()
    for index, row in enumerate(table[:8]):
        tokens = torch.tensor([plain.tokenizer.encode(row["prompt"])])
        generated = plain.model.generate(tokens, max_new_tokens=3, do_sample=False, eos_token_id=None)[0, -3:].tolist()
        generated[-1] = generated[-1] if index < 4 else (generated[-1] + 1) % len(WORDS)
        row["answer"] = "".join(f" {WORDS[token]}" for token in generated)
    write_rows(tmp_path, table := table[:8])
    measures = named("accuracy", "confidence", "nll", "divergence")
    measures["gap"] = {"measure": "logit_difference", "against": "foil"}
    actual = scores(tmp_path, {"zero": {"ablate": "zero", **HEADS}}, measures, **on_texts("gpt2"))
    right, wrong = ([plain.log_probability(row["prompt"], row[key]) for row in table] for key in ("answer", "foil"))
    assert actual["intact", "accuracy"].tolist() == [1] * 4 + [0] * 4
    close(actual["intact", "confidence"], np.exp(right))
    close(actual["intact", "nll"], np.negative(right))
    close(actual["intact", "gap"], np.subtract(right, wrong))
    p, q = (plain.logits(table[0]["prompt"], change)[-1].log_softmax(0) for change in (None, replacing(0)))
    close(actual["zero", "divergence"][0], (p.exp() * (p - q)).sum())


def test_choices_are_compared_by_their_summed_log_probability(tmp_path):
    plain, table = Plain(tmp_path), questions()
    write_rows(tmp_path, table)
    measures = named("accuracy", "confidence", "logit_difference", "log_probability")
    conditions = {"last": {"ablate": "zero", "position": "last", **HEADS}}
    actual = scores(tmp_path, conditions, measures, **on_texts("gpt2", choices="options"))
    for index, row in enumerate(table):
        change = replacing(0, at=len(row["prompt"].split()) - 1)
        first, right, *rest = (plain.log_probability(row["prompt"], option, change) for option in row["options"])
        assert actual["last", "accuracy"][index] == (right > max([first, *rest]))
        close(actual["last", "confidence"][index], np.exp(right) / np.exp([first, right, *rest]).sum())
        close(actual["last", "logit_difference"][index], right - max([first, *rest]))
        close(actual["last", "log_probability"][index], right)
    assert 0 < actual["last", "accuracy"].mean() < 1


def test_calibration_is_taken_among_the_choices(tmp_path):
    plain, table = Plain(tmp_path), questions()
    write_rows(tmp_path, table)
    measures = {"ece": {"measure": "ece", "bins": 1}}
    trials = measurements(write(tmp_path, {}, measures, analysis={}, **on_texts("gpt2", choices="options"))).trials
    shares = [softmax([plain.log_probability(row["prompt"], option) for option in row["options"]]) for row in table]
    close(trials["value"].item(), abs(np.mean([own.max() - (own.argmax() == 1) for own in shares])))


def test_choices_may_be_answers_or_columns_and_labels_may_be_positions(tmp_path):
    plain = Plain(tmp_path)
    table = [row | {"position": NAMES.index(row["answer"].strip()), "bare": row["answer"].strip()} for row in rows()]
    write_rows(tmp_path, table)
    names = [f" {name}" for name in NAMES]
    logits = [dict(zip(WORDS, plain.logits(row["prompt"])[-1].tolist(), strict=True)) for row in table]
    among_names = [max(NAMES, key=own.get) == row["bare"] for row, own in zip(table, logits, strict=True)]
    among_two = [own[row["bare"]] > own[row["foil"].strip()] for row, own in zip(table, logits, strict=True)]
    for data, expected in [
        ({"choices": names, "label": "bare"}, among_names),
        ({"choices": names, "label": "position"}, among_names),
        ({"choices": ["answer", "foil"]}, among_two),
    ]:
        assert scores(tmp_path, {}, named("accuracy"), **on_texts("gpt2", **data))["intact"].tolist() == expected


def test_a_tie_between_choices_does_not_go_to_the_one_that_the_file_lists_first(tmp_path):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path)
    conditions = {"silent": {"ablate": "zero", "layers": "transformer.ln_f"}}
    actual = scores(tmp_path, conditions, named("accuracy"), **on_texts("gpt2", choices=["answer", "foil"]))
    assert actual["silent"].tolist() == [row["answer"] < row["foil"] for row in rows()]


def test_perplexity_weighs_each_token_alike_and_needs_no_label(tmp_path, monkeypatch):
    monkeypatch.setattr(continuations, "MAX_LOGITS_PER_BATCH", 3 * 9 * len(WORDS))
    plain = Plain(tmp_path)
    table = [{"prompt": row["prompt"], "other": row["other"], "short": row["short"]} for row in rows(50)]
    write_rows(tmp_path, table := list({row["prompt"]: row for row in table}.values()))
    conditions = {
        "zero": {"ablate": "zero", **HEADS},
        "first": {"ablate": "zero", "position": "first", **HEADS},
        "swapped": {"text": "short"},
        "each": {"ablate": "zero", "sweep": "each_head"},
    }
    plan = write(tmp_path, conditions, named("perplexity"), analysis={}, **on_texts("gpt2", label=None))
    measured = measurements(plan)
    actual, texts = dict(measured.trials.select("condition", "value").rows()), [row["prompt"] for row in table]
    with torch.no_grad():
        inputs = [torch.tensor([plain.tokenizer.encode(text)]) for text in texts]
        losses = np.array([plain.model(tokens, labels=tokens).loss.item() for tokens in inputs])
    weights = np.array([tokens.shape[1] - 1 for tokens in inputs])
    close(actual["intact"], np.exp(np.average(losses, weights=weights)))
    close(actual["zero"], plain.perplexity(texts, replacing(0)))
    close(actual["first"], plain.perplexity(texts, replacing(0, at=0)))
    close(actual["each[L1H2]"], plain.perplexity(texts, replacing(0, heads=[2])))
    close(actual["swapped"], plain.perplexity([row["short"] for row in table]))
    kish_count = measured.details.filter(condition="intact", part="effective_blocks")["value"].item()
    assert kish_count == pytest.approx(weights.sum() ** 2 / (weights**2).sum())


def test_the_last_token_cannot_change_a_perplexity(tmp_path):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, rows(40))
    conditions = {"last": {"ablate": "zero", "position": "last", **HEADS}}
    with raises("ablation_without_effect", "predicts nothing"):
        prepared(write(tmp_path, conditions, named("perplexity"), analysis={}, **on_texts("gpt2")))


def test_directions_and_positions_from_a_column_act_on_long_answers_as_ablations_do(tmp_path):
    plain, table = Plain(tmp_path), [row | {"place": index % 3 - 3} for index, row in enumerate(questions())]
    write_rows(tmp_path, table)
    np.save(tmp_path / "vector.npy", vector := np.linspace(-1, 1, 24, dtype=np.float32))
    steer = {"add": "vector.npy", "layers": "transformer.h.0"}
    conditions = {"all": steer, "one": steer | {"position": {"column": "place"}}}
    actual = scores(tmp_path, conditions, **on_texts("gpt2"))
    for index, row in enumerate(table):
        for name, at in (("all", slice(None)), ("one", len(row["prompt"].split()) + row["place"])):

            def add(_, arguments, at=at):
                arguments[0][0, at] += torch.from_numpy(vector)

            with plain.model.transformer.h[1].register_forward_pre_hook(add):
                close(actual[name][index], plain.log_probability(row["prompt"], row["answer"]))


def test_accuracy_among_choices_is_another_trial_than_accuracy_over_the_vocabulary(tmp_path):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path)
    entries = on_texts("gpt2")
    entries["models"]["two"] = entries["models"]["m"] | {"data": entries["data"] | {"choices": ["answer", "foil"]}}
    entries |= {"analysis": {}, "hypotheses": {"h": claim("intact > 0", model=["m", "two"], measure="accuracy")}}
    inputs = prepared(write(tmp_path, {}, named("accuracy"), show={}, **entries)).inputs
    hashes = {model.data.content_key: inputs.data[name].digest for name, model in inputs.design.plan.models.items()}
    catalog = inputs.catalog.with_hashes(inputs.catalog.hashes.with_files(hashes))
    for measure, num_trials in (("accuracy", 2), ("log_probability", 1)):
        assert len({catalog.trial_identity(Cell(model, "intact", measure), 0) for model in ("m", "two")}) == num_trials


def test_a_chat_template_is_applied_once_to_prompts_and_to_messages(tmp_path):
    import tokenizers

    plain = Plain(tmp_path, "llama")
    plan = write(tmp_path, {}, **on_texts("llama", chat=True))
    question = {"role": "user", "content": "Anna met Ben"}
    conversations = ["Eve met Dan", [question], json.dumps([question, {"role": "assistant", "content": "so"}])]
    write_rows(tmp_path, [{"prompt": prompt, "answer": " Ben thanked", "other": "Fay"} for prompt in conversations])
    with raises("no_chat_template", "./llama"):
        prepared(plan)
    with raises("messages_without_chat", "row 2"):
        prepared(write(tmp_path, {}, **on_texts("llama")))
    tokenizer = type(plain.tokenizer).from_pretrained(tmp_path / "llama", chat_template=TEMPLATE)
    tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A", special_tokens=[("[CLS]", WORDS.index("[CLS]"))]
    )
    tokenizer.save_pretrained(tmp_path / "llama")
    actual = scores(tmp_path, {"swapped": {"text": "other"}}, **on_texts("llama", chat=True))
    texts = ["old Eve met Dan [SEP] very", "old Anna met Ben [SEP] very", "old Anna met Ben [SEP] very so"]
    close(actual["intact"], [plain.log_probability(f"[CLS] {text}", " Ben thanked") for text in texts])
    close(actual["swapped"], [plain.log_probability("[CLS] old Fay [SEP] very", " Ben thanked")] * 3)


LONG = " and".join([" Ben"] * 6)


@pytest.mark.parametrize(
    ("code", "measure", "data", "change"),
    [
        ("answer_not_one_token", "ece", {}, {}),
        ("answer_not_one_token", "logit_difference", {}, {}),
        ("measure_ignores_choices", "macro_f1", {"choices": ["answer", "foil"]}, {"answer": " good"}),
        ("answer_not_among_choices", "accuracy", {"choices": [" good", " bad"]}, {}),
        ("ambiguous_choice_labels", "accuracy", {"choices": [" 1", " 2"]}, {"answer": 1}),
        ("invalid_choices", "accuracy", {"choices": "foil"}, {}),
        ("invalid_choices", "accuracy", {"choices": "options"}, {"answer": " good", "options": [" good", " good"]}),
        ("answer_not_in_vocabulary", "accuracy", {}, {"answer": " Ben sneezed"}),
        ("invalid_text_length", "accuracy", {}, {"answer": LONG}),
        ("invalid_text_length", "perplexity", {}, {"prompt": LONG * 2}),
        ("too_few_examples", "perplexity", {}, {}),
        ("texts_without_answers", "accuracy", {"label": None}, {"label": " good"}),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, code, measure, data, change):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, [row | change for row in questions()])
    with raises(code):
        prepared(write(tmp_path, {}, named(measure), analysis={}, **on_texts("gpt2", **data)))


def test_a_model_that_sees_later_tokens_is_refused(tmp_path):
    tiny(tmp_path, "gpt2")
    write_rows(tmp_path, questions())
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Embedding):\n"
        "    def forward(self, input_ids):\n"
        "        vectors = super().forward(input_ids)\n"
        "        return vectors + vectors.mean(1, keepdim=True)\n"
        "def build():\n"
        f"    return Net({len(WORDS)}, {len(WORDS)})\n"
    )
    torch.save(torch.nn.Embedding(len(WORDS), len(WORDS)).state_dict(), tmp_path / "net.pt")
    entries = on_texts("gpt2", tokenizer="hf:./gpt2", labels_of="hf:./gpt2")
    entries["models"] = {"m": {"architecture": "net.py:build", "checkpoint": "net.pt"}}
    with raises("model_not_causal"):
        prepared(write(tmp_path, {}, **entries))
