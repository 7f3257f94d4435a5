"""Write MADE-UP logs for two checkpoints, laid out as by lm-evaluation-harness. No language model is run."""

import json
import random
from pathlib import Path

rng = random.Random(0)
is_easy = [rng.random() < 0.7 for _ in range(5000)]

for model in ("old", "new"):
    lines = []
    for item, easy in enumerate(is_easy):
        is_correct = easy != (rng.random() < 0.02)
        lines.append(json.dumps({"doc_id": item, "filter": "none", "acc": float(is_correct)}) + "\n")
    Path("out", model).mkdir(parents=True, exist_ok=True)
    Path("out", model, "samples_quiz_2026-01-31T09-30-00.jsonl").write_text("".join(lines))
