"""Sends a message through Apprise. An address is a secret, so it is only ever named by where it is written."""

import asyncio
import json
import logging
import os
import re
import sys
from collections.abc import Sequence

from planwave.fleet_file.schema import FromEnv, Notification, Occasion
from planwave.notify import deliver
from planwave.notify.messages import Message
from planwave.system.commands import run_command
from planwave.wording.durations import format_duration
from planwave.wording.text import one_line

PATIENCE = 20.0
_MENTION = re.compile(r"(?<!\w)@|<(?=[!@#])")  # @everyone, <!channel>


def address_problems(notifications: Sequence[Notification], *, may_be_unset: bool) -> list[str]:
    problems = []
    for index, each in enumerate(notifications):
        if not (address := _address_of(each)):
            problems += [] if may_be_unset else [f"{_name_of(index, each)} is not set. Set it to an Apprise address."]
        elif not _is_usable(address):
            problems.append(
                f"{_name_of(index, each)} is not an address that Apprise can use. "
                "Write one such as slack://TOKEN_A/TOKEN_B/TOKEN_C, or jsons://HOST/PATH for a plain webhook."
            )
    return problems


async def send(notifications: Sequence[Notification], message: Message, patience: float = PATIENCE) -> list[str]:
    """To each address that wants it, once and all at the same time. Never raises; returns what went wrong."""
    wanted = {
        address: _name_of(index, each)
        for index, each in enumerate(notifications)
        if message.occasions.intersection(each.when) and (address := _address_of(each))
    }
    troubles = await asyncio.gather(*(_deliver(address, message, patience) for address in wanted))
    return [f"The message to {name} {each}." for name, each in zip(wanted.values(), troubles, strict=True) if each]


async def _deliver(address: str, message: Message, patience: float) -> str | None:
    title, body = (_MENTION.sub("\\g<0>\u200b", text) for text in (one_line(message.title), message.body))
    kind = "failure" if Occasion.FAILED in message.occasions else "warning" if message.needs_attention else "success"
    given = json.dumps({"address": address, "title": title, "body": body, "notify_type": kind})
    try:
        done = await run_command(
            [sys.executable, "-P", deliver.__file__], env={**os.environ, deliver.VARIABLE: given}, timeout=patience
        )
    except OSError as error:
        return f"could not be sent: {error.strerror}"
    return f"had no answer in {format_duration(patience)}" if done.code is None else "failed" if done.code else None


def _is_usable(address: str) -> bool:
    from apprise import Apprise

    logger = logging.getLogger("apprise")  # which would quote the address, as an exception might
    was_disabled, logger.disabled = logger.disabled, True
    try:
        return bool(Apprise().add(address))
    except Exception:
        return False
    finally:
        logger.disabled = was_disabled


def _address_of(notification: Notification) -> str:
    url = notification.url
    return (os.environ.get(url.from_env, "") if isinstance(url, FromEnv) else url).strip()


def _name_of(index: int, notification: Notification) -> str:
    url = notification.url
    return f"notify[{index}].url" + (f" (the variable {url.from_env})" if isinstance(url, FromEnv) else "")
