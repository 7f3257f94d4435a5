"""Texts in files as people save them, and inputs that are integers or mappings of tensors."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
import torch

from hypotest.lab.data.loading import load_dataset
from hypotest.lab.functions import UserCodeLoader
from hypotest.spec.data import DataOptions
from tests.checks import raises
from tests.interventions.studies import WORDS, close, prepared, rows, scores, tiny, write

TABLE = pl.DataFrame(rows(6)).with_columns(pl.col("prompt") + pl.Series(["", ' , "so"', "\nso", "", "", ""]))
CSV = TABLE.write_csv()
FILES = {
    "rows.jsonl": TABLE.write_ndjson().encode(),
    "list.json": json.dumps(TABLE.to_dicts(), indent=2).encode(),
    "packed.jsonl.gz": gzip.compress(TABLE.write_ndjson().encode()),
    "plain.csv": CSV.encode(),
    "excel.csv": TABLE.write_csv(separator=";", line_terminator="\r\n").encode("utf-8-sig"),
    "unicode.txt": TABLE.write_csv(separator="\t").encode("utf-16"),
    "blank_lines.csv": f"\n{CSV}\n,,,,,\n".encode(),
}
MINE = """
import torch
from torch import nn

class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(300, 6), nn.Linear(6, 2)

    def forward(self, tokens):
        return self.head(self.embed(tokens).mean(1))

class Named(Bag):
    def forward(self, input_ids, attention_mask):
        return super().forward(input_ids)

class Whole(Bag):
    def forward(self, batch):
        return super().forward(batch["words"]) * batch["scale"][:, None]

TOKENS = torch.randint(300, (12, 5), generator=torch.Generator().manual_seed(0))
MASKS = (torch.arange(5) < torch.arange(12)[:, None] % 4 + 2).long()

def tokens():
    return TOKENS, torch.arange(12) % 2

def padded():
    return [{"input_ids": TOKENS[i], "attention_mask": MASKS[i], "label": i % 2} for i in range(12)]

def mapped():
    return [({"words": TOKENS[i], "scale": torch.tensor(i / 4)}, i % 2) for i in range(12)]

def shrink(module, data):
    batch, _ = next(iter(torch.utils.data.DataLoader(data, 12)))
    assert batch["input_ids"].shape == (6, 5) and not batch["attention_mask"].all()
    module.head.weight.data /= 2
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for kind in ("gpt2", "bert"):
        tiny(folder, kind)
    return folder


def read(path, model, **options):
    options = DataOptions(path=str(path), **{"text": ("prompt",), "label": "answer", "test_share": 1} | options)
    return load_dataset(
        options.with_hub_model_defaults(f"hf:{model}", None, has_pretrained_head=True),
        Path,
        UserCodeLoader(Path),
        torch.device("cpu"),
    )


def test_every_format_gives_the_same_data(tmp_path, models):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    TABLE.write_parquet(tmp_path / "rows.parquet")
    found = [read(path, models / "gpt2") for path in tmp_path.iterdir()]
    assert len(found) == 8 and len({data.digest for data in found}) == 1
    assert found[0].train.labels.tolist() == [WORDS.index(answer.strip()) for answer in TABLE["answer"]]
    assert found[0].records.lengths(torch.arange(6)).tolist() == [len(text.split()) for text in TABLE["prompt"]]


def test_splits_class_names_pairs_and_glues_quotes(tmp_path, models):
    (tmp_path / "train.tsv").write_text('a\tb\tlabel\n"so\tAnna\tbad\nold " so\tBen\tGood\n')
    (tmp_path / "dev.tsv").write_text("a\tb\tlabel\nso\tEve\tgood\nmet met met met\tDan\tgood\n")
    (tmp_path / "test.tsv").write_text("a\tb\nso\tFay\nmet\tFay\n")
    data = read(tmp_path, models / "bert", text=("a", "b"), label=None, test_share=None, truncate=6)
    assert [split.labels.tolist() for split in data.splits.values()] == [[1, 0], [0, 0]]
    tokens = data.records.collate(data.splits["test"].stored_inputs[1:])["input_ids"][0]
    assert [WORDS[token] for token in tokens] == ["[CLS]", "met", "met", "[SEP]", "Dan", "[SEP]"]


@pytest.mark.parametrize(
    ("content", "code", "facts"),
    [
        ("prompt,answer\nso, Anna\nso, so, Ben\n", "too_many_cells", ["row 3", "3 fields"]),
        ("sep=;\nprompt;answer\nso; Anna\nso; so; Ben\n", "too_many_cells", ["row 4", "3 fields"]),
        ('prompt,answer\nso, Anna\n"so, Ben\n', "unbalanced_quotes", ["row 3"]),
        ("promt,answer\nso, Anna\n", "unknown_column", ['"prompt"', '"promt"']),
        ('{"prompt": "so", "answer": " Ben"}\n\n{"prompt": "so", "ans\n', "invalid_json", ["row 3"]),
        ('{"prompt": "so", "answer": " Ben"}\n\n{"prompt": "met"}\n', "empty_text", ["row 3", '"answer"']),
        ("prompt,answer\n", "empty_data", []),
    ],
)
def test_a_mistake_names_the_file_and_the_row(tmp_path, models, content, code, facts):
    (tmp_path / "rows.txt").write_text(content)
    with raises(code, "rows.txt", *facts):
        read(tmp_path / "rows.txt", models / "gpt2")


def test_copies_are_found_and_lost_spaces_are_a_flaw(tmp_path, models):
    pl.concat([TABLE, TABLE]).write_csv(tmp_path / "twice.csv")
    data = read(tmp_path / "twice.csv", models / "gpt2")
    prompts = TABLE["prompt"].to_list() * 2
    assert data.splits["test"].first_occurrences.tolist() == list(map(prompts.index, prompts))
    assert [flaw.accept_name for flaw in data.records.find_answers_without_space("mood")] == ["joined_answers"]


@pytest.mark.parametrize(("architecture", "function"), [("Bag", "tokens"), ("Named", "padded"), ("Whole", "mapped")])
def test_inputs_keep_their_type_and_lose_their_padding(tmp_path, architecture, function):
    (tmp_path / "mine.py").write_text(MINE)
    exec(MINE, mine := {})
    data = {"function": f"mine.py:{function}", "test_share": 1, "normalize": "none"}
    models = {"m": {"architecture": f"mine.py:{architecture}", "pretrained": True}}
    found = scores(
        tmp_path, {"last": {"ablate": "zero", "layers": "embed", "position": "last"}}, data=data, models=models
    )
    bag = mine["Bag"]().requires_grad_(False)
    for index, tokens in enumerate(mine["TOKENS"]):
        vectors = bag.embed(tokens[mine["MASKS"][index] == 1] if function == "padded" else tokens)
        for name, total in (("intact", vectors.sum(0)), ("last", vectors[:-1].sum(0))):
            logits = bag.head(total / len(vectors)) * (index / 4 if function == "mapped" else 1)
            close(found[name][index], logits.log_softmax(0)[index % 2])


def test_a_function_that_derives_a_model_gets_mappings_that_stack(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    data = {"function": "mine.py:padded", "test_share": 0.5}
    models = {"b": {"architecture": "mine.py:Named", "pretrained": True}}
    models["m"] = {"from": "b", "apply": "mine.py:shrink"}
    entries = {"hypotheses": {"h": {"null": "a", "alternative": "b", "predict": "m.intact != b.intact"}}, "show": {}}
    found = prepared(write(tmp_path, {}, data=data, models=models, **entries))
    values = found.experiment.run("v", "r", None, found.workspace.listener, found.workspace.execution).trials["value"]
    assert values.n_unique() == 2


def test_stray_quotes_join_no_rows_of_a_tsv(tmp_path, models):
    (tmp_path / "rows.tsv").write_text('prompt\tmood\n"so Anna\tgood\nBen\tbad\nso Dan"\tbad\n')
    assert read(tmp_path / "rows.tsv", models / "bert", label="mood").train.labels.tolist() == [0, 1, 1]
