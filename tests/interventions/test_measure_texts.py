"""`hypotest.measure` on texts, against plans and against plain calls of tiny transformers."""

import copy
import re

import pandas as pd
import polars as pl
import pytest
import torch
from torch import nn

import hypotest
from tests.checks import raises
from tests.interventions import studies
from tests.interventions.studies import close

ROWS = [
    row | {"subject": row["answer"].strip(), "both": [row["answer"], row["foil"]], "template": index // 2}
    for index, row in enumerate(studies.rows())
]
PROMPTS, ANSWERS = ([row[column] for row in ROWS] for column in ("prompt", "answer"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def gpt2(folder):
    return studies.tiny(folder, "gpt2")


@torch.no_grad()
def token_log_probabilities(model, tokenizer, text):
    """Return the log-probability of each token of the text after the first."""
    tokens = tokenizer(text, return_tensors="pt")["input_ids"]
    return model(tokens).logits[0, :-1].log_softmax(1).gather(1, tokens[0, 1:, None])[:, 0]


def answer_log_probabilities(model, tokenizer, prompts=PROMPTS, answers=ANSWERS):
    pairs = zip(prompts, answers, strict=True)
    return [token_log_probabilities(model, tokenizer, text + end)[-len(end.split()) :].sum() for text, end in pairs]


def test_circuits_patches_positions_and_steering_give_exactly_the_scores_of_a_plan(folder, gpt2):
    model, tokenizer = gpt2
    vector = torch.linspace(-1, 1, 24)
    torch.save(vector, folder / "vector.pt")
    studies.write_rows(folder, ROWS)
    patch = {"ablate": "patch", "from": "other"}

    def conditions(direction):
        return {
            "intact": {},
            "head": patch | {"sweep": "each_head", "position": "last"},
            "circuit": patch | {"keep_only": {"heads": {0: [1], 2: [0, 3]}}},
            "random_circuit": {"like": "circuit"},
            "subject": patch | {"layers": ["transformer.h.0"], "position": {"column": "subject"}},
            "grid": patch
            | {"layers": "transformer.h.?", "position": [-2, -1], "sweep": ["each_layer", "each_position"]},
            "steered": {"add": direction, "layers": ["transformer.h.1"]},
        }

    measure = {"measure": "logit_difference", "against": "foil"}
    entries = studies.on_texts("gpt2")
    expected = studies.scores(folder, conditions("vector.pt"), {"difference": measure}, **entries)
    frame = hypotest.measure(
        model, ROWS, measure=measure, conditions=conditions(vector), tokenizer=tokenizer, text="prompt", seed=0
    )
    found = {name: rows["value"].to_list() for (name,), rows in frame.group_by("condition")}
    assert len(found) == 23
    assert found == {name: list(scores) for name, scores in expected.items()}


@pytest.mark.parametrize(
    "data",
    [
        (PROMPTS, ANSWERS),
        list(zip(PROMPTS, ANSWERS, strict=True)),
        {"text": PROMPTS, "answer": ANSWERS},
        pl.DataFrame({"text": PROMPTS, "label": ANSWERS}),
        pd.DataFrame({"text": PROMPTS, "label": ANSWERS}, index=range(18, 0, -1)),
    ],
    ids=["pair", "list of pairs", "columns", "polars", "pandas"],
)
def test_each_form_of_texts_gives_the_scores_in_its_order(gpt2, data):
    model, tokenizer = gpt2
    result = hypotest.measure(model, data, measure="log_probability", tokenizer=tokenizer)
    close(result.scores, answer_log_probabilities(*gpt2))


def test_a_condition_without_a_name_hides_no_column_and_can_be_the_reference_of_a_measure(gpt2):
    model, tokenizer = gpt2
    columns = {"text": PROMPTS, "other": [row["other"] for row in ROWS], "answer": ANSWERS}
    restored = [{"text": "other"}, {"ablate": "patch", "from": "text", "layers": "transformer.h.2"}]
    result = hypotest.measure(model, columns, restored, "log_probability", tokenizer=tokenizer)
    close(result.scores, answer_log_probabilities(*gpt2))
    divergence = {"measure": "divergence", "from": restored}
    close(hypotest.measure(model, columns, measure=divergence, tokenizer=tokenizer).value, 0)


def test_long_answers_choices_and_perplexity(gpt2):
    model, tokenizer = gpt2
    answers = [f" old{answer}" for answer in ANSWERS]
    result = hypotest.measure(model, (PROMPTS, answers), measure="log_probability", tokenizer=tokenizer)
    close(result.scores, answer_log_probabilities(*gpt2, answers=answers))

    foils = answer_log_probabilities(*gpt2, answers=[row["foil"] for row in ROWS])
    is_right = torch.tensor(answer_log_probabilities(*gpt2)) > torch.tensor(foils)
    for data, choices in ((ROWS, "both"), (pl.DataFrame(ROWS), "both"), (pd.DataFrame(ROWS), ["answer", "foil"])):
        result = hypotest.measure(model, data, tokenizer=tokenizer, text="prompt", choices=choices)
        assert result.scores.tolist() == is_right.tolist()

    losses = -torch.cat([token_log_probabilities(*gpt2, text) for text in PROMPTS])
    close(hypotest.measure(model, PROMPTS, measure="perplexity", tokenizer=tokenizer).value, losses.mean().exp())
    losses = -token_log_probabilities(*gpt2, PROMPTS[0])
    close(hypotest.measure(model, PROMPTS[:1], measure="perplexity", tokenizer=tokenizer).value, losses.mean().exp())


def test_a_chat_template_is_applied_to_texts_and_to_messages(gpt2):
    model, tokenizer = gpt2[0], copy.deepcopy(gpt2[1])
    tokenizer.chat_template = "{% for message in messages %}good {{ message.content }} {% endfor %}so"
    expected = answer_log_probabilities(*gpt2, prompts=[f"good {prompt} so" for prompt in PROMPTS])
    for texts in (PROMPTS, [[{"role": "user", "content": prompt}] for prompt in PROMPTS]):
        result = hypotest.measure(model, (texts, ANSWERS), measure="log_probability", tokenizer=tokenizer, chat=True)
        close(result.scores, expected)


def test_a_column_of_clusters_reaches_compare(gpt2):
    model, tokenizer = gpt2
    rows = [
        row | {"prompt": f"{name} {studies.NAMES[row['template']]} {row['prompt']}"}
        for name in studies.NAMES
        for row in ROWS[:10]
    ]
    conditions = {"a": {}, "b": {"ablate": "zero", "heads": {0: 0}}}
    frame = hypotest.measure(
        model, rows, None, "nll", conditions=conditions, tokenizer=tokenizer, text="prompt", cluster="template"
    )
    assert frame.filter(condition="a")["cluster"].to_list() == [row["template"] for row in rows]

    def interval(table, **options):
        return hypotest.compare(table, predict="a > b", **options).verdicts["a > b"].comparisons[0].ci

    by_hand = interval(frame.rename({"cluster": "template"}), example="example", cluster="template")
    assert interval(frame) == by_hand != interval(frame.drop("cluster"), example="example")


def test_compare_takes_perplexity_over_seeds_only_as_a_claim_about_these_texts(gpt2):
    model, tokenizer = gpt2
    conditions = {"a": {"ablate": "zero", "heads": {0: 0}}, "b": {"like": "a"}}
    measures = ["nll", "perplexity"]
    frame = hypotest.measure(
        model, (PROMPTS, ANSWERS), None, measures, conditions=conditions, tokenizer=tokenizer, seed=range(4)
    )
    perplexities = frame.filter(measure="perplexity")
    for table, options in ((perplexities, {}), (frame.to_pandas(), {"measure": "perplexity"})):
        with raises("no_example_scores", "perplexity", "analysis_examples"):
            hypotest.compare(table, predict="a > b", **options)
    result = hypotest.compare(frame, predict="a > b", measure="perplexity", analysis_examples="fixed")
    first, second = (perplexities.filter(condition=name)["value"].mean() for name in conditions)
    close(sum(result.verdicts["a > b"].comparisons[0].ci) / 2, first - second)


def test_a_mean_can_be_taken_over_the_texts_of_another_column(gpt2):
    model, tokenizer = gpt2
    mean = {"ablate": "mean", "from": "test", "layers": "transformer.h.1", "position": "last"}
    steps = [{"text": "other"}, mean, {"text": "prompt"}]
    result = hypotest.measure(model, ROWS, steps, "log_probability", tokenizer=tokenizer, text="prompt")
    block, seen = model.transformer.h[1], []
    with block.register_forward_hook(lambda _, inputs, output: seen.append(output[0, -1])):
        for row in ROWS:
            token_log_probabilities(*gpt2, row["other"])

    def replace_last_token_of_prompt(_, inputs, output):
        output[0, -2] = torch.stack(seen).mean(0)

    with block.register_forward_hook(replace_last_token_of_prompt):
        close(result.scores, answer_log_probabilities(*gpt2))


def test_the_model_and_the_tokenizer_keep_their_settings(gpt2):
    model, tokenizer = gpt2
    config = model.config.to_dict()
    result = hypotest.measure(model, (PROMPTS, ANSWERS), measure="log_probability", tokenizer=tokenizer, truncate=3)
    close(result.scores, answer_log_probabilities(*gpt2, prompts=[" ".join(text.split()[-3:]) for text in PROMPTS]))
    assert "Note: Longer texts were truncated" in repr(result)
    assert (tokenizer.truncation_side, model.config.to_dict()) == ("right", config)


def test_a_classifier_matches_labels_to_its_class_names(folder):
    model, tokenizer = studies.tiny(folder, "bert")
    with torch.no_grad():
        logits = torch.cat([model(**tokenizer(prompt, return_tensors="pt")).logits for prompt in PROMPTS])
    labels = torch.arange(18) % 2  # "good" is output 0, although it comes after "bad" in sorted order.
    expected = nn.functional.cross_entropy(logits, labels, reduction="none")
    close(hypotest.measure(model, ROWS, None, "nll", tokenizer=tokenizer, text="prompt", label="mood").scores, expected)
    tokenizer.pad_token = "[PAD]"
    close(hypotest.measure(model, (tokenizer(PROMPTS, padding=True), labels), measure="nll").scores, expected)


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids).logits


def test_a_language_model_is_recognised_without_a_configuration_or_without_a_tokenizer(gpt2):
    model, tokenizer = gpt2
    expected = answer_log_probabilities(*gpt2)
    result = hypotest.measure(Wrapper(model), (PROMPTS, ANSWERS), measure="log_probability", tokenizer=tokenizer)
    close(result.scores, expected)
    tokens = torch.tensor(tokenizer([row["prompt"] + row["answer"] for row in ROWS[::3]])["input_ids"])
    close(hypotest.measure(model, (tokens[:, :-1], tokens[:, -1]), measure="log_probability").scores, expected[::3])


@pytest.mark.parametrize(
    ("arguments", "code", "facts"),
    [
        ({"tokenizer": "gpt2"}, "not_a_tokenizer", ["AutoTokenizer"]),
        ({"tokenizer": None}, "missing_tokenizer", ["tokenizer="]),
        ({"text": None}, "unknown_column", ['"text"', "prompt"]),
        ({"data": (PROMPTS, ANSWERS[1:])}, "label_count_mismatch", [18, 17]),
        ({"data": (PROMPTS, torch.arange(18))}, "answer_not_text", ["data, row 1", "tokenizer.decode"]),
        ({"data": [ROWS[0], ROWS[1] | {"prompt": ""}]}, "empty_text", ["data, row 2"]),
        ({"data": [ROWS[0] | {"prompt": "old " * 20}]}, "invalid_text_length", ["truncate=16"]),
        ({"data": [ROWS[0] | {"split": "train"}, ROWS[1] | {"split": "test"}]}, "several_splits_in_data", ["train"]),
        ({"data": ([[{"role": "user", "content": "old"}]], [" Ben"])}, "messages_without_chat", ["chat=True"]),
        ({"condition": {"keep_only": {"heads": {0: 0}}}}, "missing_key", ['lacks "ablate"']),
        ({"condition": {"ablate": "patch", "from": "othr", "heads": {0: 0}}}, "unknown_column", ['"other"']),
    ],
)
def test_a_mistake_is_an_error_about_the_arguments(gpt2, arguments, code, facts):
    model, tokenizer = gpt2
    with raises(code, *facts) as caught:
        hypotest.measure(**{"module": model, "data": ROWS, "tokenizer": tokenizer, "text": "prompt"} | arguments)
    assert not re.search(r"\bplan\b|\bfile\b|in memory>|data options", str(caught.value))
