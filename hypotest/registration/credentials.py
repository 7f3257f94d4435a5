"""Find API keys, tokens and passwords in text, so that they never enter a lock, a report or an export.

General-purpose secret scanners look for quoted assignments, and miss the forms that commands use, such as `env KEY=...`
and `--api-key ...`. They also mistake a tokenizer's tokens for secrets. The rules here are designed for plans and ML
code.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hypotest.spec.errors import InputError

CREDENTIAL_PLACEHOLDER = "withheld-credential"
_DUMMY_SECRET = "a1b2c3d4e5f6"
"""A random-looking value that is used to test whether an environment variable holds a credential.

In `--api-key ${MY_VARIABLE}`, for example, the variable is replaced by this value. If `find_credentials` then finds
something, the variable is being used as a credential.
"""

_KNOWN_KEY_FORMAT = re.compile(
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
_CREDENTIAL_IN_URL = re.compile(
    r"""://[^\s/:@'"]*:([^\s/@'"]+)@|://(\w{20,})@|hooks\.slack\.com/services/([\w/]{20,})"""
)
_CREDENTIAL_IN_HEADER = re.compile(r"""(?:\bBearer|Authorization["':= ]+(?:Basic|Token)) +([\w.~+/=-]{12,})""")
_ASSIGNMENT = re.compile(
    r"""(?<![\w-])(?=(?:
        (?P<flag>--?[A-Za-z][\w-]{0,60})(?:["']?,\s*|\ +)         # --name value, also as two items of a list
        | (?P<name>[\w-]{1,60})["'\]]*(?:\s*:\s*str)?\s*[=:]\s*   # name=value, name: value, environ["NAME"] = value
        | (?P<name_argument>\w{1,60})["'],\s*(?:default\s*=\s*)?(?=["'])  # getenv("NAME", "value")
    )(?:default\s*=\s*)?\\?(?P<quote>["']?)(?P<value>[^\s"'\\,;&)\]}]{1,500}))""",
    re.VERBOSE,
)
_CREDENTIAL_NAME = re.compile(
    r"(?:^|_)(?:api_?key|apitoken|(?:secret|access|private|license)_?key|secret|passw(?:or)?d|credentials?|token)$"
)
_AMBIGUOUS_NAME = re.compile(r"(?:^|_)(?:key|auth|authorization|sig|signature|pwd|pass)$")
_TOKENIZER_TOKEN_NAME = re.compile(
    r"(?:^|_)(?:[be]os|eo[td]|pad|unk|mask|cls|sep|start|stop|end|special|image|max|min|num|n|first|last|next|new|per|"
    r"target|answer|prompt|label|trigger|placeholder|instance|class|yes|no|use)_(?:\w+_)?token$|^token$"
)
"""Matches names such as `pad_token`, and a plain `token`, which in ML code usually mean a piece of a text."""


class Credential(NamedTuple):
    """A credential that was found in a text."""

    value: str
    start: int
    """The index of its first character in the text."""


def find_credentials(text: str, *, is_code: bool = False) -> list[Credential]:
    """Return the credentials that are written out in a text, in order of position.

    Args:
        text: A plan, a command or a source file.
        is_code: Whether the text is source code. In `api_key=my_key`, the unquoted `my_key` is then taken for a
            variable, and not for a secret.
    """
    credentials = {
        Credential(match[0], match.start()) for match in _KNOWN_KEY_FORMAT.finditer(text) if _looks_random(match[0])
    }
    for match in _CREDENTIAL_IN_URL.finditer(text):
        secret_group = match.lastindex or 0  # Each alternative of the pattern has one group, which holds the secret.
        if not _is_placeholder(match[secret_group]):
            credentials.add(Credential(match[secret_group], match.start(secret_group)))
    for match in _CREDENTIAL_IN_HEADER.finditer(text):
        if _looks_random(match[1]) and re.search(r"\d", match[1]):
            credentials.add(Credential(match[1], match.start(1)))
    credentials.update(_find_assigned_credentials(text, is_code))
    return sorted(credentials, key=lambda credential: credential.start)


def is_credential_name(variable: str) -> bool:
    """Return whether the name of a variable or option indicates a credential, whatever its value."""
    name = _to_snake_case(variable)
    return bool(_CREDENTIAL_NAME.search(name)) and not _TOKENIZER_TOKEN_NAME.search(name)


def redact_secrets(text: str, secrets: list[str]) -> str:
    """Return the text with a placeholder for each of these secrets. For unknown ones, use `mask_credentials`."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", CREDENTIAL_PLACEHOLDER, text)
    return text


def mask_credentials(text: str) -> str:
    """Return the text with a placeholder for each credential, whether it is written out or given as `${NAME}`.

    Two commands that differ only in their credentials give the same result.
    """
    text = redact_secrets(text, [credential.value for credential in find_credentials(text)])
    for variable, name in set(re.findall(r"(\$\{(\w+)\})", text)):
        is_used_as_credential = find_credentials(text.replace(variable, _DUMMY_SECRET))  # As in --api-key ${MINE}.
        if is_credential_name(name) or is_used_as_credential:
            text = text.replace(variable, CREDENTIAL_PLACEHOLDER)
    return text


def require_no_credentials(text: str, file: object, remedy: str, *, is_code: bool = False) -> None:
    """Raise an `InputError` if the text holds a credential. The message shows only the first three characters.

    `file` is the path or name of the text's file, to which the error points. `remedy` tells the user what to do.
    """
    credentials = find_credentials(text, is_code=is_code)
    if credentials:
        line = text.count("\n", 0, credentials[0].start) + 1
        start = credentials[0].value[:3]
        problem = f'the value that starts with "{start}" looks like an API key or a password, and would be published.'
        raise InputError(problem, remedy, code="credential_in_text", file=file, line=line)


def _find_assigned_credentials(text: str, is_code: bool) -> Iterator[Credential]:
    """Yield the secret-looking values that are assigned to names or flags such as `api_key` or `--password`."""
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["flag"] or match["name"] or match["name_argument"], match["value"]
        normalised = _to_snake_case(name)
        if not (_CREDENTIAL_NAME.search(normalised) or _AMBIGUOUS_NAME.search(normalised)) or _is_placeholder(value):
            continue
        is_variable_or_expression = (
            is_code and not match["quote"] and re.fullmatch(r"[A-Za-z_][\w.]{0,29}|.*[(\[].*", value)
        )
        if is_variable_or_expression:
            continue
        if is_credential_name(name):
            # An ordinary word after such a name is usually prose, as in "The secret: nothing", or a column's name.
            # It can be a secret only if it is in quotes, or follows an environment variable or a flag.
            is_quoted_or_in_command = bool(match["quote"]) or name.isupper() or name.startswith("-")
            is_password = "passw" in normalised and len(value) >= 4
            is_long_and_not_an_identifier = len(value) >= 16 and not re.fullmatch(r"[A-Z_]+|[a-z_]+", value)
            is_secret = _looks_random(value) or (
                is_quoted_or_in_command and (is_password or is_long_and_not_an_identifier)
            )
        else:  # A name such as `key` has harmless uses too, so the value must be clearly a generated one.
            is_secret = len(value) >= 20 and _looks_random(value) and bool(re.search(r"[A-Za-z0-9]{16}", value))
        if is_secret:
            yield Credential(value, match.start("value"))


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name).lower().strip("_")


def _looks_random(value: str) -> bool:
    """Return whether the value looks generated, and not like a word, a number or "xxxxxxxx"."""
    has_mixed_case = len(re.findall(r"[a-z][A-Z]", value)) >= 2
    is_long_single_word = len(value) >= 23 and "_" not in value[4:]  # A short prefix such as "hf_" is allowed.
    has_digit_and_letter = bool(re.search(r"\d", value) and re.search(r"[A-Za-z]", value))
    is_long_and_varied = len(value) >= 8 and len(set(value)) >= 6
    return is_long_and_varied and (has_digit_and_letter or has_mixed_case or is_long_single_word)


def _is_placeholder(value: str) -> bool:
    """Return whether the value only refers to a credential: a variable, a template, a path, or an example."""
    variable_template_or_path = r"^(?:[$<{%*~-]|\.{0,2}/|[a-z]+://)|[{<]|\.(?:txt|json|ya?ml|pem|key|env)$|\.\.\.|x{5}"
    example_words = r"your|example|dummy|changeme|placeholder|^(?:none|null|empty|true|false|pass(?:word)?|token)$"
    return CREDENTIAL_PLACEHOLDER in value or bool(
        re.search(f"{variable_template_or_path}|{example_words}", value, re.IGNORECASE)
    )
