"""Reports and registrations for double-blind review, and the plan's own PDF."""

import getpass
import json
import re
import socket
import subprocess

import polars as pl
import pypdf
import pytest
import torch

import hypotest
from hypotest.registration.anonymization import build_identity_pattern
from tests.checks import find_note, raises
from tests.lab.toys import architecture
from tests.study.results import SLEEP, claim, rows_of, text_of, write_plan, write_table
from tests.study.test_verify import attached, problems_by_step, with_files

SECRETS = ("lovelace", "alovel", "engine7", "babbage", "osf.io", "github", "analytical", "secret")
BYLINE = {"authors": ["Ada Lovelace"], "registration": "https://osf.io/abc12"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "alovel")
    monkeypatch.setattr(socket, "gethostname", lambda: "engine7.example.org")
    (folder := tmp_path / "alovel" / "analytical work").mkdir(parents=True)
    return folder


def everything_in(pdf):
    reader = pypdf.PdfReader(pdf)
    parts = [
        text_of(pdf).replace(" ", ""),
        str(reader.metadata),
        str(reader.outline),
        pdf.read_bytes().decode("latin-1"),
    ]
    return " ".join([*parts, *(content.decode("latin-1") for content in attached(pdf).values())]).lower()


def test_a_study_with_code_checkpoints_and_a_commit_keeps_no_trace_and_verifies(home):
    (home / "babbage_nets.py").write_text("def dim(image, by):\n    return image / len(by)\n")
    (home / "secret").mkdir()
    for seed in (0, 1):
        state = architecture("resnet8", channels=1, width=0.25).state_dict()
        torch.save(
            {"model": state, "ema": {name: 2 * tensor for name, tensor in state.items()}},
            home / f"secret/lovelace-{seed}.pt",
        )
    plan = home / "study.yaml"
    plan.write_text(f"""# By Ada Lovelace, on engine7.
format: 1
title: Dimming, after github.com/alovel/dim
authors: Ada Lovelace
registration: https://osf.io/abc12
data: {{name: digits, normalize: none}}
seeds: 2
models:
  net: {{architecture: resnet8, width: 0.25, checkpoint: "{home}/secret/lovelace-{{seed}}.pt"}}
conditions:
  plain: {{}}
  dim: {{transform: "babbage_nets.py:dim", options: {{by: secret}}}}
hypotheses:
  harm: {{null: No harm., alternative: "Harm, as Lovelace (1843) says.", predict: dim < plain}}
""")
    hypotest.register(plan)
    for command in ("init -q", "add study.lock", "-c user.name=A -c user.email=a@example.org commit -qm Lock"):
        subprocess.run(["git", *command.split()], cwd=home, check=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=home, text=True)[:12]
    ordinary = hypotest.run(plan, home)
    assert all(word in everything_in(ordinary.pdf) for word in (*SECRETS, commit))
    assert "lovelace-0.pt" in " ".join(ordinary.verdicts.warnings)
    plan.write_text(plan.read_text().replace("No harm.", "None."))
    hypotest.amend(plan, "Shorter; see /srv/babbage/notes.txt, or ask alovel on engine7 (ada@lovelace.example).")

    result = hypotest.report(plan, home, anonymous=True)
    assert [word for word in (*SECRETS, commit) if word in everything_in(result.pdf) + result.json.read_text()] == []
    assert result.warnings == () and hypotest.verify(result.pdf).word_for_word
    assert result.verdicts["harm"].comparisons == ordinary.verdicts["harm"].comparisons
    assert result.verdicts["harm"].status == "confirmatory"
    assert "Reason given: Shorter; see withheld-" in text_of(result.pdf)
    assert "The author cites a registration, whose link is withheld" in text_of(result.pdf)
    registered = hypotest.register(plan, pdf=True, anonymous=True)
    assert [word for word in SECRETS if word in everything_in(registered.pdf)] == []
    assert "ask alovel on engine7" in text_of(hypotest.report(plan, home).pdf)


def test_a_table_is_withheld_with_its_filter_and_a_changed_plan_is_caught(home):
    rows = [f"babbage,{seed},{name},{value}" for _, seed, name, value in rows_of(SLEEP)]
    (home / "secret.csv").write_text("\n".join(["user,seed,condition,value", *rows]))
    table = {"path": "secret.csv", "where": {"user": "babbage"}}
    pdf = hypotest.run(
        write_plan(home, {"h": claim("x < y")}, table=table, seeds=2, **BYLINE), home, anonymous=True
    ).pdf
    assert [word for word in SECRETS if word in everything_in(pdf)] == []
    assert hypotest.verify(pdf).word_for_word
    changed = attached(pdf)["plan.yaml"].replace(b"x < y", b"x > y")
    find_note(problems_by_step(with_files(pdf, home, plan_yaml=changed))["plan"], "plan_differs_from_lock", "predict")


def test_a_name_that_the_lock_holds_in_the_open_is_told(home):
    write_table(home, rows_of({name: values[:2] for name, values in SLEEP.items()}))
    result = hypotest.run(write_plan(home, {"alovel_best": claim("x < y")}), home, anonymous=True)
    find_note(result.warnings[:1], "identifying_names", '"alovel"')


def test_the_plans_pdf_has_its_hash_and_the_link_to_it_is_no_amendment(home):
    entries = {"seeds": 2, "controls": {"sane": {"predict": "y > -5"}}, "authors": "Ada Lovelace"}
    hypotheses = {"more": claim("x < y", margin=0.5, null="No *more* sleep.")}
    registered = hypotest.register(write_plan(home, hypotheses, **entries), pdf=True)
    text = text_of(registered.pdf)
    assert registered.hash in text.replace(" ", "") and registered.pdf == home / "study.pdf"
    assert all(words in text for words in ("Ada Lovelace", "No *more* sleep.", "with margin 0.5", "y > -5", "no run"))
    assert json.loads(attached(registered.pdf)["plan.lock"])["hash"] == registered.hash
    with raises("pdf_without_results"):
        hypotest.verify(registered.pdf)

    write_table(home, rows_of(SLEEP))
    result = hypotest.run(write_plan(home, hypotheses, **entries | BYLINE), home)
    assert "never amended" in text_of(result.pdf) and result.verdicts["more"].status == "confirmatory"
    assert f"https://osf.io/abc12;itshouldshowthehash{registered.hash[:16]}" in text_of(result.pdf).replace(" ", "")
    assert hypotest.verify(result.pdf).word_for_word


def test_another_pdf_of_that_name_is_never_overwritten(home):
    (home / "study.pdf").write_bytes(b"my paper")
    with raises("unrelated_pdf_exists"):
        hypotest.register(write_plan(home, {"h": claim("x < y")}), pdf=True)
    assert (home / "study.pdf").read_bytes() == b"my paper"


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("As Turing, Smith and alan turing say, a long run is best.", "As _, _ and _ say, a long run is best."),
        (r"In C:\Users\Ada King\data.csv or /home/Ada King/x.pt now.", "In _ or _ now."),
        ("See gitlab.ethz.ch/lab/x, git@host.org:a/b.git or hf_hub:me/net.", "See _, _ or _."),
        (
            "Ratios a/b and 8/255, e.g. train/test, and/or 0.5/2.",
            "Ratios a/b and 8/255, e.g. train/test, and/or 0.5/2.",
        ),
    ],
)
def test_what_counts_as_identifying(text, left):
    assert re.sub(build_identity_pattern(["Mingsheng Long*, Alan Turing and Jo Smith Jr. (MIT)"]), "_", text) == left


def test_short_surnames_capitals_and_other_spellings_count_too():
    pattern = build_identity_pattern(["Wei Li", "Aoife O'Brien", "Jan Müller"])
    assert re.sub(pattern, "_", "Li, O’Brien, MÜLLER and Mu\u0308ller on Linux") == "_, _, _ and _ on Linux"


def test_a_default_title_and_a_relative_path_in_a_reason_are_sealed_and_so_is_a_swept_path(home):
    write_table(home, rows_of({name: values[:2] for name, values in SLEEP.items()}))
    plan = write_plan(home, {"h": claim("x < y")}, title=None).rename(home / "babbage.yaml")
    hypotest.register(plan)
    (home / "secret").mkdir()
    (home / "results.csv").rename(home / "secret/r.csv")
    write_plan(home, {"h": claim("x < y")}, title=None, table="secret/r.csv").replace(plan)
    hypotest.amend(plan, "Moved to secret/r.csv.")
    result = hypotest.run(plan, home, anonymous=True)
    assert [word for word in SECRETS if word in everything_in(result.pdf)] == [] and result.warnings == ()

    net = {"architecture": "resnet8", "train": {"epochs": 1}, "sweep": {"data.path": ["secret/a.npz"]}}
    entries = {"format": 1, "seeds": 2, "models": {"checkpoint": net}, "conditions": {"a": {}}}
    (home / "lab.yaml").write_text(json.dumps(entries | {"hypotheses": {"h": claim("a > 0.5")}}))
    assert "secret" not in everything_in(hypotest.register(home / "lab.yaml", pdf=True, anonymous=True).pdf)


def test_a_users_name_is_not_taken_for_a_key_and_the_salt_may_not_change(home):
    net = {"architecture": "resnet8", "train": {"epochs": 1}}
    entries = {"format": 1, "data": "digits", "seeds": 2, "models": {"checkpoint": net}, "conditions": {"a": {}}}
    for margin in (0, 0.1):
        (plan := home / "lab.yaml").write_text(
            json.dumps(entries | {"hypotheses": {"h": claim("a > 0.5", margin=margin)}})
        )
        lock = (hypotest.amend(plan, "More.") if margin else hypotest.register(plan)).lock
    first, second = map(json.loads, lock.read_text().splitlines())
    assert first["entry"]["layers"]["checkpoint"][0] == "bn1"
    lock.write_text(f"{json.dumps(first)}\n{json.dumps(second | {'private': {'salt': 'other', 'values': {}}})}")
    with raises("lock_salt_mismatch"):
        hypotest.check(plan)


def test_paths_that_label_a_sweep_are_withheld(home):
    (home / "secret").mkdir()
    for name in ("babbage", "lovelace"):
        torch.save(architecture("resnet8", channels=1, width=0.25).state_dict(), home / f"secret/{name}.pt")
    net = {
        "architecture": "resnet8",
        "width": 0.25,
        "sweep": {"checkpoint": ["secret/babbage.pt", "secret/lovelace.pt"]},
    }
    entries = {"format": 1, "data": {"name": "digits", "normalize": "none"}, "models": {"net": net}}
    entries |= {"conditions": {"a": {}}, "analysis": {"unit": "class"}}
    hypotheses = {"h": claim("net[secret/babbage.pt].a > net[secret/lovelace.pt].a", measure="nll")}
    (home / "lab.yaml").write_text(json.dumps(entries | {"hypotheses": hypotheses}))
    ordinary, result = (hypotest.run(home / "lab.yaml", home, anonymous=flag) for flag in (False, True))
    assert [word for word in SECRETS if word in everything_in(result.pdf)] == []
    assert not any("secret" in name for name in pl.read_parquet(attached(result.pdf)["trials.parquet"])["model"])
    assert result.verdicts["h"].p == pytest.approx(ordinary.verdicts["h"].p) and hypotest.verify(result.pdf).complete


def test_a_tables_swept_paths_and_the_rows_that_the_plan_does_not_use_are_withheld(home):
    runs = ["m[secret/a.pt]", "m[secret/b.pt]", "babbage", "lovelace_net"]
    write_table(
        home, [(run, seed, "x", seed + len(run) + (run[-5] == "b") * (3 + seed)) for run in runs for seed in (0, 1)]
    )
    models = {"m": {"sweep": {"file": ["secret/a.pt", "secret/b.pt"]}}, "net": {}}
    hypotheses = {"h": claim("m[secret/a.pt].x < m[secret/b.pt].x"), "absent": claim("net.x > 0")}
    result = hypotest.run(write_plan(home, hypotheses, models=models), home, anonymous=True)
    assert [word for word in SECRETS if word in everything_in(result.pdf)] == []
    assert hypotest.verify(result.pdf).complete


def test_a_path_that_the_lock_holds_in_the_open_leaves_no_pdf(home):
    write_table(home, rows_of({"x": [1, 2], "/home/alovel/y": [3, 5]}))
    with raises("private_text_exposed"):
        hypotest.run(write_plan(home, {"h": claim("x < `/home/alovel/y`")}), home, anonymous=True)
    assert not list(home.rglob("*.pdf"))
