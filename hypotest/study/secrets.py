"""Keep credentials out of locks and reports: refuse them in what is to be locked, and cut them out of what is."""

import json
from typing import NamedTuple

from hypotest.files import decode
from hypotest.registration.credentials import find_credentials, redacted, refuse_credentials
from hypotest.registration.entries import Version
from hypotest.registration.lock import Lock
from hypotest.registration.workspace import Workspace
from hypotest.spec.errors import InputError
from hypotest.spec.options import as_written

_IN_PLAN = (
    "Take it out of the plan and its comments. Commands inherit your environment, so set a variable there, and write "
    "${NAME} where a command needs its value. If the plan has been shared, revoke that credential."
)


class Publishable(NamedTuple):
    lock: Lock
    plan: bytes
    warnings: tuple[str, ...]


def refuse_credentials_in_plan(space: Workspace) -> None:
    refuse_credentials(decode(space.file.content), space.path, _IN_PLAN)


def publishable(lock: Lock, plan: bytes, name: object) -> Publishable:
    """Return a lock and its plan's file as a PDF may hold them, with a placeholder for each credential.

    Raises:
        InputError: If one stands in a part of the lock that cannot be changed without breaking its chain.
    """
    text = decode(plan)
    locked = [json.dumps([as_written(version.plan), version.reason]) for version in lock.all(Version)]
    sources = [text, *lock.private_texts, *dict.fromkeys(locked)]
    secrets = list({credential.value for source in sources for credential in find_credentials(source)})
    if not secrets:
        return Publishable(lock, plan, ())
    cleaned = lock.without(secrets)
    if redacted(cleaned.text, secrets) != cleaned.text:
        problem = "this lock holds a credential in a title, a hypothesis or a reason, where it cannot be cut out."
        raise InputError(problem, "Revoke that credential, and lock the plan under a new name.", file=name)
    warning = "A credential stands in the plan or its lock. The PDF has a placeholder instead, but those files hold it."
    return Publishable(cleaned, redacted(text, secrets).encode(), (warning,))
