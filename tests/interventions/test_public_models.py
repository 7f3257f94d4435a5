"""Published models from the Hugging Face Hub, and the reference plans, against values from plain hooks."""

import shutil

import polars as pl
import pytest
import torch

import hypotest
from hypotest.templates import render_template
from tests.interventions.studies import close, measurements, scores, write_rows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("branches", {"intact": 0.9173, "branch": 0.7730, "channels": 0.8973}),
        (
            "heads",
            {"intact": 1.5494, "inhibition": -0.1893, "movers": 1.5593, "negative": 1.9196, "negative_zero": 1.95},
        ),
    ],
)
def test_the_reference_plans_give_their_values(tmp_path, reference_data, plan, expected):
    folder = shutil.copytree(reference_data / "cases/interventions", tmp_path / "cases/interventions")
    for name in ("data", "checkpoints"):
        (tmp_path / name).symlink_to(reference_data / name)
    trials = measurements(folder / f"{plan}.yaml").trials.filter(pl.col("condition").is_in(list(expected)))
    assert dict(trials.select("condition", "value").rows()) == pytest.approx(expected, abs=1e-4)


def test_a_head_of_a_published_text_classifier_is_as_if_its_values_were_zero(tmp_path):
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = {"A fine film.": "positive", "Dull, slow, and far too long.": "negative", "I loved it!": "positive"}
    write_rows(tmp_path, [{"text": text, "label": label} for text, label in texts.items()])
    entries = {"data": {"path": "rows.jsonl", "text": "text", "test_share": 1}}
    entries["models"] = {"m": {"architecture": f"hf:{name}", "pretrained": True}}
    actual = scores(tmp_path, {"head": {"ablate": "zero", "heads": {"4": 1}}}, **entries)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).requires_grad_(False)
    values = model.distilbert.transformer.layer[4].attention.v_lin
    values.weight[64:128], values.bias[64:128] = 0, 0
    batch = transformers.AutoTokenizer.from_pretrained(name)(list(texts), padding=True, return_tensors="pt")
    close(actual["head"], model(**batch).logits.log_softmax(1)[torch.arange(3), torch.tensor([1, 0, 1])])


@pytest.mark.parametrize("template", ["ablation", "circuit"])
def test_the_templates_run_and_verify(tmp_path, template):
    for path, text in render_template(template, tmp_path / "mine.yaml").items():
        path.write_text(text, encoding="utf-8")
    result = hypotest.run(tmp_path / "mine.yaml", tmp_path)
    assert "invalid" not in [hypothesis.verdict for hypothesis in result.verdicts]
    assert hypotest.verify(result.pdf).complete
