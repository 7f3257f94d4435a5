"""Turn prompts and conversations into the text that a chat model expects, with the tokenizer's chat template."""

import datetime
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hypotest.spec.errors import InputError
from hypotest.spec.notes import Note

TEMPLATE_DATE = datetime.datetime(2024, 7, 26)
"""What a template gets if it asks for today's date. The real date would change the prompts from one day to the next."""


def get_chat_template(tokenizer: Any, repository_name: str) -> str:
    """Return the tokenizer's chat template. If it has none, raise an error that names its repository."""
    try:
        return str(tokenizer.get_chat_template())
    except ValueError:
        raise InputError(
            f'"chat: true" applies a chat template, but the tokenizer of {repository_name} has none.',
            'Use a model that was tuned for chat, or remove "chat" to give the model the texts as they are.',
            code="no_chat_template",
            where=("chat",),
        ) from None


def describe_chat_template(template: str) -> Note:
    """Return the report's sentences on how the template was applied."""
    text = "Each text is wrapped in the tokenizer’s chat template."
    if "strftime_now" in template:
        text += f" The template is given the fixed date {TEMPLATE_DATE:%Y-%m-%d}."
    return Note("chat_template_applied", text)


def parse_messages(entry: Any) -> list[Mapping[str, Any]] | None:
    """Return a table's entry as a list of messages, or None if it is not one. A CSV file holds such a list as JSON."""
    if isinstance(entry, str) and entry.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            entry = json.loads(entry)
    is_list_of_mappings = isinstance(entry, list) and all(isinstance(message, Mapping) for message in entry)
    return entry if is_list_of_mappings and entry else None


def apply_chat_template(tokenizer: Any, messages: list[Mapping[str, Any]], location: str, is_prompt: bool) -> str:
    """Return the text of a conversation, including the template's special tokens.

    Args:
        tokenizer: The tokenizer, which has the template.
        messages: The conversation.
        location: The file, row and column of the conversation, for error messages.
        is_prompt: Whether the model is to continue the text. The text then ends where the assistant's reply starts or,
            if the last message is the assistant's, within that message.

    Raises:
        InputError: If a message lacks its role or its content, or the template rejects the conversation.
    """
    if not all(isinstance(message.get("role"), str) and message.get("content") is not None for message in messages):
        raise InputError(
            f'{location} has a message without a "role" or a "content".',
            'Write each message as {"role": "user", "content": "..."}.',
            code="invalid_messages",
        )
    has_begun_reply = messages[-1]["role"] == "assistant"
    try:
        return str(
            tokenizer.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=is_prompt and not has_begun_reply,
                continue_final_message=is_prompt and has_begun_reply,
                strftime_now=TEMPLATE_DATE.strftime,
            )
        )
    except Exception as error:  # A template can raise any error, for example if it allows no system message.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"{location} is rejected by the chat template: {reason}.",
            "Change the messages so that they suit this model.",
            code="invalid_messages",
        ) from error
