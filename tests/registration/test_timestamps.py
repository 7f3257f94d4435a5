"""Stamps from an authority on loopback, and the seeds that they give."""

import datetime
import hashlib
import json
import time

import pytest
from asn1crypto import algos, tsp
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from typer.testing import CliRunner

import hypotest
from hypotest.cli.commands import app
from hypotest.cli.results import show_verification
from hypotest.registration import timestamps
from hypotest.registration.lock import Lock
from tests.checks import find_note, raises
from tests.registration.authority import Authority
from tests.sources.commands import studies as commands
from tests.sources.networks import studies as networks
from tests.study.results import SLEEP, claim, page_texts, rows_of, write_plan, write_table
from tests.study.test_verify import attached, problems_by_step, with_files

STAMPED = {"count": 2, "from": "timestamp"}
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


@pytest.fixture
def authority(tmp_path):
    with Authority(tmp_path / "authority").serving() as serving:
        yield serving


@pytest.fixture(scope="module")
def stamped(tmp_path_factory):
    """A finished study of commands, whose authority is gone."""
    folder = tmp_path_factory.mktemp("stamped")
    plan = commands.study(folder, seeds=STAMPED)
    with Authority(folder / ".authority").serving() as authority:
        registration = hypotest.register(plan, timestamp=authority.url)
    return authority, registration, commands.run(plan)


def table_plan(folder, **entries):
    return write_plan(folder, {"h": claim("x < y")}, **{"seeds": 2} | entries)


def two_rows(folder, seeds=(0, 1)):
    write_table(folder, [(m, seeds[s], c, v) for m, s, c, v in rows_of({n: own[:2] for n, own in SLEEP.items()})])


def entries(lock):
    return [json.loads(line)["entry"] for line in lock.read_text().splitlines()]


def signer_of(reply):
    return reply["time_stamp_token"]["content"]["signer_infos"][0]


def test_only_the_hash_is_sent_and_openssl_accepts_the_stored_reply(stamped):
    authority, registration, _ = stamped
    (request,) = map(tsp.TimeStampReq.load, authority.requests)
    assert request["message_imprint"]["hashed_message"].native.hex() == registration.hash
    assert len(authority.requests[0]) < 80 and not request["extensions"]
    (authority.folder / "reply").write_bytes(bytes.fromhex(entries(registration.lock)[1]["reply"]))
    assert b"OK" in authority.openssl("-verify", "-digest", registration.hash, "-in", "reply", "-CAfile", "root.pem")


def test_the_seeds_follow_from_the_signature_as_the_docs_say(stamped):
    _, registration, result = stamped
    reply = tsp.TimeStampResp.load(bytes.fromhex(entries(registration.lock)[1]["reply"]))
    number = int.from_bytes(signer_of(reply)["signature"].native)
    first = 10**7 + int(hashlib.sha256(str(number).encode()).hexdigest(), 16) % (2 * 10**9 - 10**7)
    assert commands.values(result) == commands.right_values((first, first + 1))
    assert result.verdicts["h"].status == "confirmatory" and str(first) in registration.stamp
    assert "Seeds from a timestamp. “Loopback stamps, Example” signed this plan" in page_texts(result.pdf)[0]


def test_verify_tells_a_trusted_authority_from_another(stamped, tmp_path):
    authority, registration, result = stamped
    root = x509.load_pem_x509_certificate(authority.root.read_bytes())
    (tmp_path / "root.cer").write_bytes(root.public_bytes(serialization.Encoding.DER))
    same_name = Authority(tmp_path / "other").root
    for trust, is_trusted in (((), False), (same_name, False), (authority.root, True), (tmp_path / "root.cer", True)):
        found = hypotest.verify(result.pdf, trust=trust)
        assert found.complete and [(s.gives_seeds, s.is_trusted) for s in found.timestamps] == [(True, is_trusted)]
    printed = CliRunner().invoke(app, ["verify", str(result.pdf)]).output
    assert "Untrusted authority" in printed and "or when the plan was written" in printed
    find_note(registration.warnings[-1:], "untrusted_authority", "--trust")
    with raises("no_certificate_in_file"):
        hypotest.verify(result.pdf, trust=result.json)


def rechained(lock, change):
    """The lock up to its stamp, which is changed and given a hash that fits."""
    lines = [json.loads(line) for line in lock.splitlines()[:2]]
    change(lines[1]["entry"])
    lines[1]["hash"] = hashlib.sha256(json.dumps(lines[1]["entry"], separators=(",", ":")).encode()).hexdigest()
    return "\n".join(map(json.dumps, lines)).encode()


def backdated(entry):
    year = str(datetime.datetime.now(datetime.UTC).year).encode()
    entry["reply"] = bytes.fromhex(entry["reply"]).replace(b"\x18\x0f" + year, b"\x18\x0f2001").hex()


@pytest.mark.parametrize(
    ("change", "fact"),
    [
        (lambda entry: entry.update(first_seed=42), "the lock has 42"),
        (lambda entry: entry.update(reply=entry["reply"][:-8] + "00" * 4), "signature is invalid"),
        (lambda entry: entry.update(reply=entry["reply"].replace(entry["version"], "00" * 32)), "another hash"),
        (lambda entry: entry.update(reply="00"), "RFC 3161"),
        (backdated, "signature is invalid"),
    ],
)
def test_a_forged_stamp_fails(stamped, tmp_path, change, fact):
    pdf = stamped[2].pdf
    forged = with_files(pdf, tmp_path, plan_lock=rechained(attached(pdf)["plan.lock"], change))
    find_note(problems_by_step(forged)["timestamp"], "invalid_timestamp", fact)


def test_the_other_valid_form_of_an_ecdsa_signature_gives_the_same_seeds(tmp_path):
    authority = Authority(tmp_path / "authority", curve=True)
    content = authority.reply(authority.openssl("-query", "-digest", hashlib.sha256(b"x").hexdigest(), "-cert"))
    reply = tsp.TimeStampResp.load(content)
    signature = algos.DSASignature.load(signer_of(reply)["signature"].native)
    signer_of(reply)["signature"] = algos.DSASignature(
        {"r": signature["r"], "s": P256_ORDER - signature["s"].native}
    ).dump()
    replies = [timestamps.TimestampReply(own) for own in (content, reply.dump())]
    for roots, is_trusted in (
        (timestamps.load_trusted_roots([authority.root]), True),
        (timestamps.load_trusted_roots(), False),
    ):
        assert [own.verify(b"x", roots) for own in replies] == [is_trusted] * 2
    assert content != reply.dump() and replies[0].first_seed == replies[1].first_seed


def test_a_stamp_outlives_its_certificate(tmp_path):
    authority = Authority(tmp_path / "authority", seconds=3)
    content = authority.reply(authority.openssl("-query", "-digest", hashlib.sha256(b"x").hexdigest(), "-cert"))
    end = x509.load_pem_x509_certificate((authority.folder / "signer.pem").read_bytes()).not_valid_after_utc
    time.sleep(max(0, end.timestamp() + 1 - time.time()))
    assert timestamps.TimestampReply(content).verify(b"x", timestamps.load_trusted_roots([authority.root]))


def for_another_hash(authority):
    return lambda _: authority.reply(authority.openssl("-query", "-digest", "ab" * 32, "-cert"))


def replayed(authority):
    def answer(request):
        digest = tsp.TimeStampReq.load(request)["message_imprint"]["hashed_message"].native.hex()
        return authority.reply(authority.openssl("-query", "-digest", digest, "-cert"))

    return answer


@pytest.mark.parametrize(
    ("answer", "status", "code", "fact"),
    [
        (
            lambda a: lambda _: a.reply(a.openssl("-query", "-sha512", "-digest", "ab" * 64)),
            200,
            "invalid_timestamp_reply",
            "refusal",
        ),
        (for_another_hash, 200, "invalid_timestamp_reply", "another hash"),
        (replayed, 200, "invalid_timestamp_reply", "another request"),
        (lambda a: lambda _: b"<html>Sign in</html>", 200, "invalid_timestamp_reply", "RFC 3161"),
        (lambda a: lambda _: b"", 302, "invalid_timestamp_reply", "status 302"),
        (lambda a: lambda _: None, 200, "authority_unreachable", "ConnectionError"),
        (lambda a: lambda _: time.sleep(0.6), 200, "authority_unreachable", "ReadTimeout"),
    ],
)
def test_a_failed_stamp_leaves_the_lock_as_it_was(tmp_path, authority, monkeypatch, answer, status, code, fact):
    monkeypatch.setattr(timestamps, "TIMEOUT_SECONDS", 0.2 if fact == "ReadTimeout" else 30)
    authority.answer, authority.status = answer(authority), status
    plan = table_plan(tmp_path)
    with raises(code, fact, kind=hypotest.RunError):
        hypotest.register(plan, timestamp=authority.url)
    assert not plan.with_suffix(".lock").exists()
    before = hypotest.register(plan).lock.read_bytes()
    with raises(code, fact, kind=hypotest.RunError):
        hypotest.amend(table_plan(tmp_path, seeds=3), "More.", timestamp=authority.url)
    assert plan.with_suffix(".lock").read_bytes() == before


def test_seeds_from_a_stamp_need_one_but_a_pilot_does_not(tmp_path):
    plan = commands.study(tmp_path, seeds=STAMPED)
    for verb in (hypotest.register, commands.run):
        with raises("timestamp_required", "--timestamp URL"):
            verb(plan)
    with raises("invalid_authority_url"):
        hypotest.register(plan, timestamp="timestamp.example")
    assert not plan.with_suffix(".lock").exists() and hypotest.check(plan, tmp_path).work.commands_to_run == 4
    assert hypotest.verify(commands.run(plan, pilot=2).pdf).complete


def test_amendments_keep_the_seeds_and_the_first_page_says_that_the_stamp_does_not_cover_them(tmp_path, authority):
    hypotest.register(table_plan(tmp_path))
    with raises("timestamp_required", "--timestamp URL"):
        hypotest.amend(table_plan(tmp_path, seeds=STAMPED | {"count": 3}), "Stamp it.")
    lock = hypotest.amend(tmp_path / "study.yaml", "Stamp it.", timestamp=authority.url).lock
    first = Lock.read(lock).first_seed
    plan = table_plan(tmp_path, seeds=STAMPED)
    hypotest.amend(plan, "Fewer.", timestamp=authority.url)
    assert Lock.read(lock).versions[-1].plan.seeds == (first, first + 1)
    two_rows(tmp_path, (first, first + 1))
    pdf = hypotest.run(plan, tmp_path, anonymous=True).pdf
    assert "date A timestamp." in page_texts(pdf)[0] and "stamp of version 2, so they were known" in page_texts(pdf)[0]
    found = hypotest.verify(pdf, trust=authority.root)
    assert found.complete and [(s.version, s.gives_seeds) for s in found.timestamps] == [(2, True), (3, False)]


@pytest.mark.parametrize(
    ("is_early", "words"), [(True, "date A timestamp. “Loopback"), (False, "date None. No timestamp")]
)
def test_a_stamp_is_evidence_only_before_the_results(tmp_path, authority, is_early, words):
    hypotest.register(plan := table_plan(tmp_path))
    if is_early:
        hypotest.register(plan, timestamp=authority.url)
    two_rows(tmp_path)
    hypotest.run(plan, tmp_path)
    assert len(authority.requests) == is_early
    hypotest.register(plan, timestamp=authority.url)
    assert words in page_texts(hypotest.report(plan, tmp_path).pdf)[0]


def test_networks_are_trained_with_the_stamped_seeds(tmp_path, authority):
    plan = networks.write_plan(tmp_path, seeds=STAMPED, conditions={"global": {}, "same": {"swap": "same_class"}})
    first = Lock.read(hypotest.register(plan, timestamp=authority.url).lock).first_seed
    result = hypotest.run(plan, tmp_path)
    assert result.verdicts["harm"].comparisons[0].points == (first, first + 1)
    assert "their trials cannot have run before" in page_texts(result.pdf)[0]


def test_seeds_that_no_trial_depends_on_are_an_error(tmp_path, authority):
    def refused(plan):
        with raises("useless_timestamp_seeds") as caught:
            hypotest.register(plan, timestamp=authority.url)
        return caught.value.problem

    unseeded = {"command": "python -S train.py 1 {gain} {out}"}
    assert "none of the trials" in refused(
        commands.study(tmp_path, model=unseeded, seeds=STAMPED, accept="identical_seeds")
    )
    assert "only number the runs" in refused(table_plan(tmp_path, seeds=STAMPED, analysis={"paired": False}))
    two_rows(tmp_path)
    assert "exists" in refused(table_plan(tmp_path, seeds=STAMPED))
    assert not authority.requests


def test_seeds_that_changed_nothing_are_no_evidence(tmp_path, authority):
    plan = commands.study(tmp_path, "result = {'accuracy': gain}", seeds=STAMPED, accept="identical_seeds")
    hypotest.register(plan, timestamp=authority.url)
    assert "date A timestamp." in page_texts(commands.run(plan).pdf)[0]


def test_the_first_page_tells_of_seeds_that_were_drawn_again(tmp_path, authority):
    plan = commands.study(tmp_path, seeds=STAMPED)
    for is_again in (False, True):
        plan.with_suffix(".lock").unlink(missing_ok=True)
        hypotest.register(plan, timestamp=authority.url)
        assert ("results of an earlier run" in page_texts(commands.run(plan).pdf)[0]) == is_again


def test_a_trusted_stamp_after_the_results_dates_nothing(tmp_path, authority):
    two_rows(tmp_path)
    hypotest.run(plan := table_plan(tmp_path), tmp_path)
    hypotest.register(plan, timestamp=authority.url)
    pdf = hypotest.report(plan, tmp_path).pdf
    printed = CliRunner().invoke(app, ["verify", str(pdf), "--trust", str(authority.root)]).output
    assert "(after trials had run)" in printed and "or when the plan was written" in printed
    assert "None. The results are older than the plan." in page_texts(pdf)[0]


@pytest.mark.parametrize("stamps_again", [False, True])
def test_the_evidence_of_the_date_is_that_of_the_version_that_was_judged(tmp_path, authority, capsys, stamps_again):
    hypotest.register(plan := commands.study(tmp_path, hypotheses={"h": claim("new < old")}), timestamp=authority.url)
    hypotest.amend(commands.study(tmp_path), "The other way.", timestamp=authority.url if stamps_again else None)
    pdf = commands.run(plan).pdf
    found = hypotest.verify(pdf, trust=authority.root)
    show_verification(found)
    printed = " ".join(capsys.readouterr().out.split())
    assert (
        found.complete
        and [stamp.is_of_judged_version for stamp in found.timestamps] == [False, True][: 1 + stamps_again]
    )
    assert ("signature matches the plan" in printed) == stamps_again == ("when the plan was written" not in printed)
    assert ("date A timestamp." if stamps_again else "date None for version 2, which was judged.") in page_texts(pdf)[0]


def test_code_that_is_mended_before_any_result_can_be_stamped_again(tmp_path, authority):
    hypotest.register(plan := commands.study(tmp_path, "import nonesuch"), timestamp=authority.url)
    assert commands.run(plan).runs.failed == 4
    commands.write_script(tmp_path)
    with raises("inputs_changed_since_lock", "affects no hypothesis"):
        commands.run(plan)
    hypotest.amend(plan, "An import.", timestamp=authority.url)
    result = commands.run(plan)
    assert result.verdicts["h"].status == "confirmatory" and "date A timestamp." in page_texts(result.pdf)[0]


@pytest.mark.parametrize(
    ("name", "authority", "is_trusted"),
    [("digicert", "DigiCert", True), ("sectigo", "Sectigo", True), ("freetsa", "freetsa", False)],
)
def test_real_replies_are_trusted_whatever_certifi_holds(reference_data, name, authority, is_trusted):
    folder = reference_data / "timestamps"
    reply = timestamps.TimestampReply((folder / f"{name}-2026.tsr").read_bytes())
    own_roots = x509.load_pem_x509_certificates(timestamps.AUTHORITY_ROOTS.read_bytes())
    assert authority in reply.authority and reply.time.startswith("2026")
    for roots in (timestamps.load_trusted_roots(), own_roots):
        assert reply.verify((folder / "input.txt").read_bytes(), roots) is is_trusted
    with pytest.raises(timestamps.TimestampReplyError, match="another hash"):
        reply.verify(b"another plan", own_roots)
