"""Keep credentials, such as API keys and passwords, out of locks and reports.

A plan that contains a credential is rejected before it is locked. If a credential is already in a plan or its lock, the
copies that are attached to a PDF get a placeholder instead.
"""

import json
from typing import NamedTuple

from hypotest.files import decode_text
from hypotest.registration.credentials import find_credentials, redact_secrets, require_no_credentials
from hypotest.registration.entries import PlanVersion
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note
from hypotest.spec.options import to_plan_dict

_PLAN_CREDENTIAL_REMEDY = (
    "Remove the credential from the plan, including its comments. Put it in an environment variable, which commands "
    "inherit, and write ${NAME} where a command needs its value. If the plan has been shared, revoke the credential."
)


class RedactedPlan(NamedTuple):
    """A lock and the contents of its plan file with credentials removed, plus a warning if any were found."""

    lock: Lock
    plan: bytes
    warnings: tuple[Note, ...]


def reject_credentials_in_plan(workspace: Workspace) -> None:
    """Raise `InputError` if the plan file, including its comments, appears to contain a credential."""
    plan_text = decode_text(workspace.file.content)
    require_no_credentials(plan_text, workspace.path, _PLAN_CREDENTIAL_REMEDY)


def redact_credentials(lock: Lock, plan_content: bytes, lock_path: object) -> RedactedPlan:
    """Replace each credential in a lock and its plan file with a placeholder, so that both can be attached to a PDF.

    Args:
        lock: The study's lock.
        plan_content: The contents of the plan file.
        lock_path: The path of the lock, for the error message.

    Raises:
        InputError: If a credential is in a part of the lock that cannot be changed without breaking its hash chain.
    """
    plan_text = decode_text(plan_content)
    locked_texts = [
        json.dumps([to_plan_dict(version.plan), version.reason]) for version in lock.entries_of_type(PlanVersion)
    ]
    # `private_texts` are the paths and other texts that the lock file holds outside its hash chain. The chain has only
    # their salted hashes, so they can be removed without breaking it.
    texts = [plan_text, *lock.private_texts, *dict.fromkeys(locked_texts)]
    credential_values = list(
        {credential.value for searched_text in texts for credential in find_credentials(searched_text)}
    )
    if not credential_values:
        return RedactedPlan(lock, plan_content, ())
    redacted_lock = lock.redact(credential_values)
    if redact_secrets(redacted_lock.text, credential_values) != redacted_lock.text:
        problem = (
            "this lock contains a credential in a title, a hypothesis or the reason for an amendment, from which it "
            "cannot be removed."
        )
        raise InputError(
            problem,
            "Revoke the credential, and lock the plan under a new name.",
            code="credential_in_lock",
            file=lock_path,
        )
    warning = Note(
        "credential_redacted",
        "The plan or its lock contains a credential. The PDF shows a placeholder instead, but the original files still "
        "contain the credential.",
    )
    return RedactedPlan(redacted_lock, redact_secrets(plan_text, credential_values).encode(), (warning,))
