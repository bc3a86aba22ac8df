"""The store in S3, Google Cloud Storage or Azure."""

import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

from obstore import exceptions

from planwave.errors import RecordError
from planwave.fleet_file.record_address import RecordAddress
from planwave.record.shared.clouds import Client, connect
from planwave.record.store import ABSENT, Conflict, Forbidden, Unavailable, Unusable, Version

_FIRST_CONTACT_SECONDS = 20.0
_REFUSAL_HOLDS_SECONDS = 5.0  # a command may ask several times, and should not wait for each


class BucketStore:
    def __init__(self, address: RecordAddress) -> None:
        self._address = address
        self._connection: tuple[Client, str] | None = None
        self._connecting = threading.Lock()
        self._refusal, self._refused_until = "", 0.0

    def get(self, key: str) -> tuple[bytes, Version] | None:
        with self._calling("read", key) as client, suppress(FileNotFoundError):
            found = client.get(key)
            version = _version_of(found.meta)
            return bytes(found.bytes()), version
        return None

    def put(self, key: str, data: bytes, if_version: Version | None = None, *, durable: bool = True) -> Version:
        mode: Any = "overwrite" if if_version is None else "create" if if_version == ABSENT else json.loads(if_version)
        with self._calling("write", key) as client:
            try:
                return _version_of(client.put(key, data, mode=mode, use_multipart=False))
            except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
                raise Conflict(key) from None

    def list(self, prefix: str, limit: int | None = None) -> list[str]:
        keys: list[str] = []
        with self._calling("list", prefix) as client:
            for page in client.list(prefix, chunk_size=limit or 1000):
                keys += [each["path"] for each in page]
                if limit:
                    break
        return sorted(keys)

    def delete(self, key: str) -> None:
        with self._calling("remove", key) as client, suppress(FileNotFoundError):
            client.delete(key)

    def age_of(self, key: str) -> float | None:
        import httpx

        written = None
        with self._calling("read", key) as client, suppress(FileNotFoundError):
            written = client.head(key)["last_modified"]
        # Any answer tells the service's time, a refusal too.
        with suppress(httpx.HTTPError, KeyError, ValueError):
            now = parsedate_to_datetime(httpx.head(self._connect()[1]).headers["date"])
            return None if written is None else (now - written).total_seconds()
        return None

    def name_of(self, key: str) -> str:
        return f"{self._address}/{key}".rstrip("/")

    @contextmanager
    def _calling(self, verb: str, key: str) -> Iterator[Client]:
        client, _ = self._connect()
        try:
            yield client
        except (exceptions.BaseError, OSError, ValueError) as error:
            kind: type[RecordError] = Forbidden if _is_forbidden(error) else Unavailable
            raise kind(f"Cannot {verb} {self.name_of(key)}: {_cause_of(error)}.") from None

    def _connect(self) -> tuple[Client, str]:
        with self._connecting:
            if self._connection is None and time.monotonic() >= self._refused_until:
                # In a thread that can be left behind, as a vendor's chain of credentials has no time limit.
                contact: Future[tuple[Client, str]] = Future()
                threading.Thread(target=self._make_contact, args=(contact,), daemon=True).start()
                try:
                    self._connection = contact.result(_FIRST_CONTACT_SECONDS)
                except Exception as error:
                    self._refusal = f"The record at {self._address} cannot be used: {_cause_of(error)}."
                    self._refused_until = time.monotonic() + _REFUSAL_HOLDS_SECONDS
            if self._connection is None:
                raise Unusable(self._refusal)
            return self._connection

    def _make_contact(self, contact: Future[tuple[Client, str]]) -> None:
        try:
            client, url = connect(self._address)
            # To a read, a missing bucket looks like a missing document.
            next(iter(client.list("probes/", chunk_size=1)), None)
            contact.set_result((client, url))
        except Exception as error:
            contact.set_exception(error)


def _version_of(answer: Mapping[str, Any]) -> Version:
    return json.dumps({name: answer[name] for name in ("e_tag", "version") if answer.get(name)})


def _is_forbidden(error: Exception) -> bool:
    kinds = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError)
    return isinstance(error, kinds) or bool(re.search(r"\b(401 Unauthorized|403 Forbidden)", str(error)))


def _cause_of(error: Exception) -> str:
    """Without the request's query or the answer's body, which may hold a signature or a token."""
    text = str(error).partition("\n\nDebug source")[0]
    code = f" ({found[1]})" if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
    if _is_forbidden(error):
        return f"access is denied{code}. Check the credentials, and their rights to the bucket"
    if isinstance(error, exceptions.BaseError) or "Error performing" in text:
        if "404 Not Found" in text:
            return "there is no such bucket. Create it, or correct `record`"
        if "redirect" in text.lower() or "AuthorizationHeaderMalformed" in text:
            return "the bucket is in another region. Add ?region=NAME to `record`"
        if status := re.search(r"status code: (\d{3}[\w ]*)", text):
            return f"it answered {status[1]}{code}"
        host = f" at {found[1]}" if (found := re.search(r"https?://([^/\s?]+)", text)) else ""
        return f"there is no answer{host}. Check the network and the endpoint"
    if isinstance(error, TimeoutError):
        return "there is no answer, from the bucket or from the source of its credentials"
    return re.sub(r"\?\S*=\S{20,}", "", text.strip().partition("\n")[0]).rstrip(".")
