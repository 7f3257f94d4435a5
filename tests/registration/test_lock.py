"""The lock's chain, its sealed values, and what counts as a change of the plan."""

import hashlib
import json

import pytest

from hypotest.registration.changes import diff_plans
from hypotest.registration.entries import RunEntry
from hypotest.registration.lock import Lock
from hypotest.sources.networks.status import compute_network_statuses
from hypotest.spec.errors import InputError, RunError
from tests.checks import raises
from tests.plan.plans import LAB, NET, claim, edited, lab, load, table

PRIVATE = lab(
    data={"path": "/home/ada/images"},
    models={"bn": {"architecture": "resnet8", "checkpoint": "${ADA}/net{seed}.pt"}},
    title="Größe 大小",
)


@pytest.fixture
def lines(ledger):
    """A registration, a run, an amendment and another run."""
    ledger.files = {"/home/ada/images": "d"} | {f"${{ADA}}/net{seed}.pt": f"w{seed}" for seed in range(3)}
    ledger.run(PRIVATE).run(PRIVATE | {"hypotheses": {"h": claim("same < wrong"), "new": claim("same < 0.5")}})
    return ledger.path.read_text().splitlines()


def lock_of(lines):
    return Lock("\n".join(lines), "mine.lock")


def broken(lines):
    with pytest.raises(InputError) as caught:
        lock_of(lines)
    assert (caught.value.file, bool(caught.value.remedy)) == ("mine.lock", True)
    return caught.value


def hashed(entry):
    return hashlib.sha256(json.dumps(entry, separators=(",", ":")).encode()).hexdigest()


def rewritten(line, change):
    """The line after `change` has had its entry, with a hash to match."""
    parts = json.loads(line)
    change(parts["entry"])
    return json.dumps(parts | {"hash": hashed(parts["entry"])})


def test_each_entry_is_hashed_and_names_the_one_before(lines):
    parts = [json.loads(line) for line in lines]
    assert [part["entry"]["kind"] for part in parts] == ["register", "run", "amend", "run"]
    assert [part["hash"] for part in parts] == [hashed(part["entry"]) for part in parts]
    assert [part["entry"]["previous"] for part in parts] == [None, *(part["hash"] for part in parts[:-1])]


@pytest.mark.parametrize(
    "plan",
    [
        LAB,
        PRIVATE,
        lab(models={"path": NET}, conditions={"same": {}, "wrong": {"swap": "sham", "blend": 1 / 3, "layers": "bn1"}}),
        table(table={"path": "r.csv", "where": {"user": ["ada", ""]}}, models={"ours": {}, "base": {"seeds": 3}}),
    ],
)
def test_a_plan_comes_back_as_it_was_locked(ledger, plan):
    assert Lock.read(ledger.version(plan).path).versions[0].plan == load(plan)


def test_appending_leaves_earlier_bytes_alone(ledger):
    before = ledger.version(LAB).path.read_bytes()
    assert ledger.run().path.read_bytes().startswith(before)


def test_a_changed_entry_is_named(lines):
    error = broken([*lines[:2], lines[2].replace('"alpha":0.05', '"alpha":0.1'), lines[3]])
    assert (error.line, error.code) == (3, "lock_entry_edited")


def test_a_changed_entry_with_a_new_hash_breaks_the_next(lines):
    error = broken([rewritten(lines[0], lambda entry: entry.update(time="2001-01-01T00:00:00Z")), *lines[1:]])
    assert (error.line, error.code) == (2, "lock_chain_broken")


@pytest.mark.parametrize(("order", "line"), [("123", 1), ("023", 2), ("013", 3), ("0213", 2), ("01123", 3)])
def test_an_entry_removed_moved_or_repeated_breaks_the_chain(lines, order, line):
    error = broken([lines[int(index)] for index in order])
    assert (error.line, error.code) == (line, "lock_chain_broken")


@pytest.mark.parametrize("junk", ["<<<<<<< HEAD", "{}", "[]", "null", '{"hash": "a", "entry": {"ki', "[" * 100_000])
def test_a_line_that_is_no_entry_is_named(lines, junk):
    assert broken([*lines, junk]).line == 5


def test_a_run_must_belong_to_a_version(lines):
    assert broken([lines[0], rewritten(lines[1], lambda entry: entry.update(version="0" * 64))]).line == 2


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda e: e.update(format=99), "lock_format_too_new"),
        (lambda e: e["plan"]["analysis"].update(tails=2), "lock_unknown_options"),
    ],
)
def test_a_lock_from_a_later_release_asks_for_that_release(lines, change, code):
    assert broken([rewritten(lines[0], change)]).code == code


def test_a_lock_from_before_an_option_existed_takes_its_default(lines):
    old = rewritten(lines[0], lambda entry: entry["plan"]["analysis"].pop("test"))
    assert lock_of([old]).versions[0].plan == load(PRIVATE)


@pytest.mark.parametrize(("ending", "encoding"), [("\r\n", "utf-8"), ("\r\n\r\n", "utf-8-sig"), ("\n", "utf-16")])
def test_a_lock_checked_out_or_saved_on_windows_reads_and_grows(ledger, lines, ending, encoding):
    ledger.path.write_bytes(ending.join(lines).encode(encoding))
    lock = Lock.read(ledger.path)
    assert lock.entries == ledger.lock.entries
    lock.append(RunEntry(kind="run", version=lock.versions[-1].hash), ledger.path)
    assert ledger.path.read_text().splitlines()[:4] == lines


def test_without_its_private_values_a_lock_checks_and_gives_the_same_standing(lines):
    public = [json.dumps({key: json.loads(line)[key] for key in ("hash", "entry")}) for line in lines]
    assert "/home/ada" not in "".join(public) and "ADA" not in "".join(public)
    lock = lock_of(public)
    assert compute_network_statuses(lock) == compute_network_statuses(lock_of(lines))
    assert compute_network_statuses(lock).status == {"h": "confirmatory", "new": "exploratory"}
    assert not lock.versions[0].plan.models["bn"].seeds_share_weights


def test_a_tables_path_and_row_filter_are_sealed(ledger):
    ledger.version(table(table={"path": "~lovelace/r.csv", "where": {"user": "lovelace"}}))
    assert "lovelace" not in json.dumps(json.loads(ledger.path.read_text())["entry"])


def test_a_sealed_value_cannot_be_exchanged(lines):
    assert broken([lines[0].replace("/home/ada/", "/home/bob/")]).code == "lock_private_text_edited"


def test_two_locks_seal_one_path_differently(ledger, lines, tmp_path):
    other = Lock.read(tmp_path / "other.lock")
    other.append(ledger.lock.versions[0], tmp_path / "other.lock")
    assert not json.loads(other.text)["private"]["values"].keys() & json.loads(lines[0])["private"]["values"].keys()


def test_an_entry_from_another_process_is_not_overwritten(ledger):
    stale = Lock.read(ledger.version(LAB).path)
    ledger.run()
    with raises("lock_changed_concurrently", kind=RunError):
        stale.append(ledger.lock.versions[0], ledger.path)


def test_a_supposed_version_is_never_saved(ledger):
    supposed = ledger.version(LAB).lock.with_unsaved_version(ledger.lock.versions[0])
    assert (len(supposed.versions), len(ledger.lock.versions)) == (2, 1)
    with pytest.raises(RunError):
        supposed.append(ledger.lock.versions[0], ledger.path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seeds: 3\n", "\n# Why three?\nseeds: [2, 0, 1]  # cheap\n"),
        ("same < wrong", '"same<wrong"'),
        ("same < wrong", "[same   <   wrong]"),
        ("No special harm.", ">\n      No special\n      harm."),
        ("{swap: same_class}", "\n    blend: 0\n    swap: same_class"),
        ("  global: {}\n  same: {swap: same_class}\n", "  same: {swap: same_class}\n  global:\n"),
        ("margin: 0.05", "margin: 1/20\n    model: bn\n    measure: accuracy"),
        ("analysis: {alpha: 0.05}\n", ""),
    ],
)
def test_comments_layout_and_defaults_are_no_change(old, new):
    assert diff_plans(load(LAB), load(edited(old, new))) == []


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [
        ("margin: 0.05", "margin: 0.01", "hypotheses.asymmetry.margin: 0.05 -> 0.01"),
        ("seeds: 3", "seeds: 4", "models.bn.seeds: [0, 1, 2] -> [0, 1, 2, 3]"),
        ("  global: {}\n", "  global: {}\n  plain: {}\n", "conditions.plain: added {}"),
        ("  trained: {predict: global > 0.9}\n", "", "controls.trained: removed"),
        ("More harm.", "Harm.", "hypotheses.asymmetry.alternative: More harm. -> Harm."),
    ],
)
def test_a_change_is_named_by_its_place(old, new, change):
    assert list(map(str, diff_plans(load(LAB), load(edited(old, new))))) == [change]


def test_an_entry_that_could_not_be_read_back_is_not_saved(ledger):
    before = ledger.version(LAB).path.read_bytes()
    with pytest.raises(InputError):
        ledger.lock.append(RunEntry(kind="run", version="unknown"), ledger.path)
    assert ledger.path.read_bytes() == before
