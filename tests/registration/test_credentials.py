"""Finding credentials. Every value here is made up."""

import pytest

import hypotest
from hypotest.registration.credentials import find_credentials, mask_credentials
from tests.checks import find_note, raises
from tests.sources.commands.studies import MODEL, run, study
from tests.sources.tables.studies import write_files
from tests.study.test_verify import attached

HEX = "5ca1ab1e" * 5
HUB_TOKEN = "hf_" + "aBcDeFgHiJkLmNoPq" * 2
PROJECT_KEY = "sk-" + "proj-" + "a1B2c3D4" * 4


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("env WANDB_API_KEY={} python train.py", HEX),
        ("python eval.py --api-key {} --seed 1", PROJECT_KEY),
        ("python eval.py --api-key {}", "a1b2c3d4e5"),
        ("python eval.py --hf_token={}", HEX),
        ('["python", "eval.py", "--token", "{}"]', HEX),
        ('login("{}")', HUB_TOKEN),
        ('wandb.login(key="{}")', HEX),
        ('os.environ["WANDB_API_KEY"] = "{}"', HEX),
        ('os.getenv("OPENAI_API_KEY", "{}")', HEX),
        ('parser.add_argument("--api-key", default="{}")', HEX),
        ("API_KEY: str = '{}'", HEX),
        ("options: {{apiKey: {}}}", HEX),
        ('{{"password": "{}"}}', "hunter2"),
        ("# data from https://ada:{}@example.org/x", "hunter2"),
        ("https://example.org/x?token={}&page=2", HEX),
        ("curl -H 'Authorization: Bearer {}'", HEX),
    ],
)
def test_a_credential_is_found(template, secret):
    assert [credential.value for credential in find_credentials(template.format(secret))] == [secret]


@pytest.mark.parametrize(
    "text",
    [
        "env WANDB_API_KEY=${WANDB_API_KEY} python train.py --api-key ${KEY} --hf-token {token}",
        'api_key = os.environ["OPENAI_API_KEY"]; client(api_key=args.api_key_2, token=token1234)',
        'client = OpenAI(api_key="EMPTY"); API_KEY = "your-api-key-here"; HF_TOKEN = "hf_xxxxxxxxxxxxxxxxxxxxxxxx"',
        'eos_token = "<|endoftext|>"; pad_token="[PAD]"; token = "extra_id_0"; max_token = 1024',
        "--max-tokens 4096 --tokenizer gpt2-medium --metric-key eval_accuracy_top5 --api-key-file keys/openai.txt",
        'key = "layer4.1.conv2.weight"; sort_key="resnet50_imagenet1k_v2"; hf_hub_download_with_retries()',
        f'revision: {HEX}\nsha256 = "{HEX}"',
        "alternative: The secret: sk-learn is faster, and the Basic ResNet50v2-wide is too.",
        "ssh://git@example.org:2222/repo and https://ada:${PASSWORD}@example.org and http://localhost:8000/v1",
    ],
)
def test_ordinary_code_and_prose_hold_none(text):
    assert find_credentials(text, is_code=True) == []


def test_commands_that_differ_only_in_a_credential_are_the_same():
    assert mask_credentials(f"run --api-key {HEX} --lr 1") == mask_credentials("run --api-key ${MINE} --lr 1")
    assert mask_credentials("run --net ${ONE}") != mask_credentials("run --net ${TWO}")


@pytest.mark.parametrize("place", ["command", "comment", "script"])
@pytest.mark.parametrize("pilot", [None, 2])
def test_a_credential_is_refused_before_anything_is_written(tmp_path, place, pilot):
    model = {"command": f"env WANDB_API_KEY={HEX} {MODEL['command']}"} if place == "command" else {}
    plan = study(tmp_path, f"login = '{HUB_TOKEN}'" * (place == "script"), model, attach_code=True)
    plan.write_text(plan.read_text() + f"\n# https://ada:{HEX}@example.org" * (place == "comment"))
    with raises("credential_in_text") as caught:
        run(plan, pilot=pilot)
    assert caught.value.line > 1 and caught.value.file.endswith("train.py" if place == "script" else "study.yaml")
    assert HEX not in str(caught.value) and HUB_TOKEN not in str(caught.value)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["study.yaml", "train.py"]


def test_what_only_shows_after_the_lock_is_left_out_of_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", HEX)
    write_files(tmp_path, {"hub.py": f"login = '{HUB_TOKEN}'"})
    plan = study(tmp_path, "import hub", {"command": f"{MODEL['command']} --api-key ${{MINE}}"}, attach_code=True)
    hypotest.register(plan)
    plan.write_text(f"{plan.read_text()}\n# --api-key {HEX}")
    monkeypatch.setenv("MINE", "rotated")
    result = run(plan)
    everything = b"".join(attached(result.pdf).values()).decode(errors="replace")
    assert HEX not in everything and HUB_TOKEN not in everything and result.attached_code == ("train.py",)
    find_note(result.warnings, "source_files_with_credentials", "hub.py")
    assert hypotest.verify(result.pdf).complete
    with raises("credential_in_text"):
        hypotest.amend(plan, f"Removed {HUB_TOKEN}.")
