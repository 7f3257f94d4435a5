"""Find API keys, tokens and passwords in text, so that they never enter a lock, a report or an export.

Scanners for repositories look for quoted assignments, and miss the forms that commands use, such as `env KEY=...` and
`--api-key ...`. They also take the tokens of a tokenizer for secrets. These rules are made for plans and ML code.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hypotest.spec.errors import InputError

PLACEHOLDER = "withheld-credential"
_SAMPLE = "a1b2c3d4e5f6"

_ISSUED_KEY = re.compile(
    r"""(?<![\w-])(?:
        hf_[A-Za-z0-9]{20,}                                       # Hugging Face
        | sk-(?:ant|proj|or|svcacct)-[\w-]{16,} | sk-[A-Za-z0-9]{20,}  # Anthropic, OpenAI and compatible services
        | wandb_v1_\w{20,}                                        # Weights & Biases
        | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
        | (?:AKIA|ASIA)[0-9A-Z]{16} | AIza[\w-]{35}               # Amazon and Google
        | (?:gsk|r8)_[A-Za-z0-9]{30,} | (?:nvapi|xai|pplx)-[\w-]{30,} | xox[abprs]-[\w-]{10,}
        | eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}                # JSON Web Tokens
    )
    | -----BEGIN[A-Z ]*PRIVATE\ KEY-----[^-]*""",
    re.VERBOSE,
)
_IN_URL = re.compile(r"""://[^\s/:@'"]*:([^\s/@'"]+)@|://(\w{20,})@|hooks\.slack\.com/services/([\w/]{20,})""")
_IN_HEADER = re.compile(r"""(?:\bBearer|Authorization["':= ]+(?:Basic|Token)) +([\w.~+/=-]{12,})""")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=(?:
        (?P<flag>--?[A-Za-z][\w-]{0,60})(?:["']?,\s*|\ +)         # --name value, also as two items of a list
        | (?P<name>[\w-]{1,60})["'\]]*(?:\s*:\s*str)?\s*[=:]\s*   # name=value, name: value, environ["NAME"] = value
        | (?P<quoted>\w{1,60})["'],\s*(?:default\s*=\s*)?(?=["'])  # getenv("NAME", "value")
    )(?:default\s*=\s*)?\\?(?P<quote>["']?)(?P<value>[^\s"'\\,;&)\]}]{1,500}))""",
    re.VERBOSE,
)
_CREDENTIAL_NAME = re.compile(
    r"(?:^|_)(?:api_?key|apitoken|(?:secret|access|private|license)_?key|secret|passw(?:or)?d|credentials?|token)$"
)
_WEAK_NAME = re.compile(r"(?:^|_)(?:key|auth|authorization|sig|signature|pwd|pass)$")
_TOKEN_OF_A_TEXT = re.compile(
    r"(?:^|_)(?:[be]os|eo[td]|pad|unk|mask|cls|sep|start|stop|end|special|image|max|min|num|n|first|last|next|new|per|"
    r"target|answer|prompt|label|trigger|placeholder|instance|class|yes|no|use)_(?:\w+_)?token$|^token$"
)


class Credential(NamedTuple):
    value: str
    start: int
    """Its position in the text."""


def find_credentials(text: str, *, is_code: bool = False) -> list[Credential]:
    """Return the credentials that are written out in a text, in the order in which they stand.

    Args:
        text: A plan, a command or a source file.
        is_code: Whether a word without quotes is a variable's name, as it is in Python.
    """
    found = {Credential(match[0], match.start()) for match in _ISSUED_KEY.finditer(text) if _is_random(match[0])}
    for match in _IN_URL.finditer(text):
        group = match.lastindex or 0
        if not _is_placeholder(match[group]):
            found.add(Credential(match[group], match.start(group)))
    for match in _IN_HEADER.finditer(text):
        if _is_random(match[1]) and re.search(r"\d", match[1]):
            found.add(Credential(match[1], match.start(1)))
    found.update(_assigned_credentials(text, is_code))
    return sorted(found, key=lambda credential: credential.start)


def holds_credential(variable: str) -> bool:
    """Return whether a variable or option of this name is for a credential, whatever its value."""
    name = _normalised(variable)
    return bool(_CREDENTIAL_NAME.search(name)) and not _TOKEN_OF_A_TEXT.search(name)


def redacted(text: str, secrets: list[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", PLACEHOLDER, text)
    return text


def without_credentials(text: str) -> str:
    """Return a command or a list of variables with a placeholder for each credential, written out or as `${NAME}`.

    Two texts are then equal if they differ only in their credentials.
    """
    text = redacted(text, [credential.value for credential in find_credentials(text)])
    for variable, name in set(re.findall(r"(\$\{(\w+)\})", text)):
        stands_for_one = find_credentials(text.replace(variable, _SAMPLE))  # As in --api-key ${MINE}.
        if holds_credential(name) or stands_for_one:
            text = text.replace(variable, PLACEHOLDER)
    return text


def refuse_credentials(text: str, file: object, remedy: str, *, is_code: bool = False) -> None:
    """Raise if the text holds a credential. The message gives its line, and never its value."""
    if found := find_credentials(text, is_code=is_code):
        line = text.count("\n", 0, found[0].start) + 1
        problem = f'the value that starts with "{found[0].value[:3]}" looks like a credential, and would be published.'
        raise InputError(problem, remedy, file=file, line=line)


def _assigned_credentials(text: str, is_code: bool) -> Iterator[Credential]:
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["flag"] or match["name"] or match["quoted"], match["value"]
        normalised = _normalised(name)
        if not (_CREDENTIAL_NAME.search(normalised) or _WEAK_NAME.search(normalised)) or _is_placeholder(value):
            continue
        if is_code and not match["quote"] and re.fullmatch(r"[A-Za-z_][\w.]{0,29}|.*[(\[].*", value):
            continue
        if holds_credential(name):
            # A short word after such a name is mostly prose, as in "The secret: nothing", or the name of a column.
            is_literal = bool(match["quote"]) or name.isupper() or name.startswith("-")
            is_secret = _is_random(value) or (is_literal and "passw" in normalised and len(value) >= 4)
            is_secret |= is_literal and len(value) >= 16 and not re.fullmatch(r"[A-Z_]+|[a-z_]+", value)
        else:
            is_secret = len(value) >= 20 and _is_random(value) and bool(re.search(r"[A-Za-z0-9]{16}", value))
        if is_secret:
            yield Credential(value, match.start("value"))


def _normalised(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower().strip("_")


def _is_random(value: str) -> bool:
    """Return whether the value looks generated, and not like a word, a number or a row of x."""
    has_mixed_case = len(re.findall(r"[a-z][A-Z]", value)) >= 2 or (len(value) >= 23 and "_" not in value[4:])
    has_digit_and_letter = bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))
    return len(value) >= 8 and len(set(value)) >= 6 and (has_digit_and_letter or has_mixed_case)


def _is_placeholder(value: str) -> bool:
    """Return whether the value only refers to a credential: a variable, a template, a path, or an example."""
    refers = r"^(?:[$<{%*~-]|\.{0,2}/|[a-z]+://)|[{<]|\.(?:txt|json|ya?ml|pem|key|env)$|\.\.\.|x{5}"
    is_example = r"your|example|dummy|changeme|placeholder|^(?:none|null|empty|true|false|pass(?:word)?|token)$"
    return PLACEHOLDER in value or bool(re.search(f"{refers}|{is_example}", value, re.IGNORECASE))
