"""Write the prompts and the steering vectors of the sentiment study, from the made-up reviews in reviews.csv.

Each row of reviews.csv praises one topic and complains about it. The topics are divided into three sets: one to
compute the vectors, one to choose a layer and a scale (pilot.yaml), and one to test the hypotheses.
"""

import csv
import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModel, AutoTokenizer

MODEL = "distilbert/distilgpt2"
FOLDER = Path(__file__).parent
ENDINGS = ("Overall, the {topic} was", "In short, it was", "I thought the {topic} was")


def make_prompts(set_name: str) -> list[dict[str, str]]:
    """Return a pair of prompts for each topic of a set and each ending."""
    with (FOLDER / "reviews.csv").open(encoding="utf-8", newline="") as file:
        reviews = [row for row in csv.DictReader(file) if row["set"] == set_name]
    return [
        {
            "topic": review["topic"],
            "praise": f"{review['praise']} {ending.format(**review)}",
            "complaint": f"{review['complaint']} {ending.format(**review)}",
            "positive": " great",
            "negative": " terrible",
        }
        for review in reviews
        for ending in ENDINGS
    ]


@torch.no_grad()
def compute_vectors(prompts: list[dict[str, str]]) -> dict[str, torch.Tensor]:
    """Return, for each block, its mean output at the last token after praise minus that after a complaint."""
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL).eval()
    last_token_outputs: list[torch.Tensor] = []
    for block in model.h:
        # Some versions of transformers return a tuple. In both cases, output[0] holds the one prompt's tokens.
        block.register_forward_hook(lambda _, inputs, output: last_token_outputs.append(output[0].flatten(0, -2)[-1]))

    def mean_outputs(column: str) -> torch.Tensor:
        last_token_outputs.clear()
        for prompt in prompts:
            model(**tokenizer(prompt[column], return_tensors="pt"))
        return torch.stack(last_token_outputs).unflatten(0, (len(prompts), len(model.h))).mean(0)

    differences = mean_outputs("praise") - mean_outputs("complaint")
    return {f"block{number}": difference.clone() for number, difference in enumerate(differences)}


if __name__ == "__main__":
    save_file(compute_vectors(make_prompts("vector")), FOLDER / "vectors.safetensors")
    for name in ("pilot", "test"):
        lines = [json.dumps(prompt) + "\n" for prompt in make_prompts(name)]
        (FOLDER / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
