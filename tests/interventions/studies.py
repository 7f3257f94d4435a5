"""Helpers that measure a plan without a lock or a report, and that save tiny transformers in folders."""

import copy
import json
import random

import numpy as np
import torch

from hypotest.registration.workspace import Workspace
from hypotest.sources.networks.source import NetworkSource
from hypotest.spec.execution import ExecutionOptions
from tests.study.results import claim

NAMES = ["Anna", "Ben", "Carl", "Dan", "Eve", "Fay"]
FILLERS = ["", "old ", "very old "]
WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "and", "met", "so", "old", "very", "thanked", "good", "bad", *NAMES]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 20, "initializer_range": 0.3}


def write(folder, conditions, measures=None, **entries):
    """Write a plan that shows each condition under each measure, example by example, and return its path."""
    names = {"intact": {}} | conditions
    measures = measures or {"log_probability": {"measure": "log_probability"}}
    plan = {"format": 1, "conditions": names, "measures": measures, "analysis": {"unit": "example"}}
    plan["hypotheses"] = {"any": claim("intact > -1e6", measure=next(iter(measures)))}
    plan["show"] = {"all": {"measure": list(measures), "terms": list(names)}}
    (folder / "study.yaml").write_text(json.dumps(plan | entries, indent=1))
    return folder / "study.yaml"


def prepared(path):
    with (space := Workspace(path, path.parent, None, ExecutionOptions(device="cpu"))).file.locate_errors():
        return NetworkSource().prepare(space)


def measurements(path):
    found = prepared(path)
    return found.experiment.run("version", "run", None, found.workspace.listener, found.workspace.execution)


def scores(folder, conditions, measures=None, **entries):
    """Return each example's score by condition or, if there are several measures, by (condition, measure)."""
    examples = measurements(write(folder, conditions, measures, **entries)).example_scores.sort("example")
    groups = examples.partition_by("condition", "measure", as_dict=True)
    return {key if len(measures or ()) > 1 else key[0]: rows["value"].to_numpy() for key, rows in groups.items()}


def close(found, expected):
    np.testing.assert_allclose(found, np.asarray(expected), rtol=2e-4, atol=2e-5)


def rows(count=18):
    """Return the rows of a table of prompts, which have three different lengths."""
    draw, found = random.Random(0), []
    for index in range(count):
        a, b, c, d = draw.sample(NAMES, 4)
        form = "{} met " + FILLERS[index % 3] + "{} and so {} thanked"
        texts = {"prompt": form.format(a, b, a), "other": form.format(c, d, b), "short": f"{c} thanked"}
        found.append(texts | {"answer": f" {b}", "foil": f" {a}", "mood": ["good", "bad"][index % 2]})
    return found


def write_rows(folder, listed=None):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in listed or rows()))


def tiny(folder, kind):
    """Save a model with random weights and its tokenizer in `folder / kind`, and return both."""
    import tokenizers
    import transformers

    classes = {"id2label": {0: "GOOD", 1: "BAD"}}
    torch.manual_seed(0)
    if kind == "gpt2":
        config = transformers.GPT2Config(**SIZES, n_positions=16, bos_token_id=1, eos_token_id=1)
        model = transformers.GPT2LMHeadModel(config)
    elif kind == "llama":
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, num_key_value_heads=2, head_dim=8))
    elif kind == "bert":
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES, **classes))
    else:
        config = transformers.ViTConfig(**SIZES, image_size=8, patch_size=4, num_channels=1, num_labels=10)
        model = transformers.ViTForImageClassification(config)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: id for id, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    if kind == "bert":
        words.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, unk_token="[UNK]")
    transformers.logging.disable_progress_bar()
    for part in (model, tokenizer):
        part.save_pretrained(folder / kind)
    (folder / kind / "preprocessor_config.json").write_text('{"image_mean": [0.25], "image_std": [0.5]}')
    return copy.deepcopy(model).eval(), tokenizer


def on_texts(kind, **data):
    label = "mood" if kind == "bert" else "answer"
    return {
        "data": {"path": "rows.jsonl", "text": "prompt", "label": label, "test_share": 1} | data,
        "models": {"m": {"architecture": f"hf:./{kind}", "pretrained": True}},
    }
