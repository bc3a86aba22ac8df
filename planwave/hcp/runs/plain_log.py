"""Reads a remote log that was written for people, as with the "Console UI" setting and on OTF. No I/O."""

import re
from dataclasses import replace

from planwave.engine_output.engine_log import PLAIN_ADDRESS, EngineLog, Event
from planwave.vocabulary import LogLine

_MOST_LINES_OF_AN_ERROR = 40
_INSTEAD_OF_STATE = "The engine printed a state here. It holds secrets, so it is not logged."
_CREATING = re.compile(PLAIN_ADDRESS + r": Creating\.\.\.")
_COMPLETE = re.compile(PLAIN_ADDRESS + r": \w+ complete after (?:(?P<h>\d+)h)?(?:(?P<m>\d+)m)?(?P<s>\d+)s")
_SUMMARY = re.compile(r"Plan: \d+ to \w+(?:, \d+ to \w+)*\.")
_ERROR_ADDRESS = re.compile(rf"  with {PLAIN_ADDRESS},")
_ERROR_PLACE = re.compile(r"  on (.+? line \d+)")


class RemoteEngineLog(EngineLog):
    """Learns from plain lines what a structured log says in events, except for the changes of a plan."""

    def __init__(self) -> None:
        super().__init__()
        self.is_blank = True
        self.summary_has_changes = False
        self._creating: set[str] = set()
        self._error_lines_left = 0
        self._is_in_state = False

    def _read_event(self, event: Event) -> list[LogLine]:
        self.is_blank, self._error_lines_left = False, 0
        read = super()._read_event(event)
        if event.get("type") == "change_summary" and self.counts:
            self.summary_has_changes = any(self.counts.model_dump().values())
        return read

    def _read_text(self, line: str) -> list[LogLine]:
        before, errors = self.last_text, len(self.plain_errors)
        read = super()._read_text(line)
        text = read[0].text
        self.is_blank &= not text.strip()
        if len(self.plain_errors) > errors:
            self._error_lines_left, self._is_in_state = _MOST_LINES_OF_AN_ERROR, False
        elif self._is_in_state:
            self._is_in_state, self.last_text = text != "}", before
            return []
        elif text.startswith('  "terraform_version": ') and before.startswith('"version": '):
            self._is_in_state = True  # an engine's last resort when it can save the state nowhere
            return [LogLine(_INSTEAD_OF_STATE)]
        elif not self._read_progress(text) and self._error_lines_left and not self.was_working_last:
            self._continue_error(text)
        return read

    def _read_progress(self, text: str) -> bool:
        if match := _CREATING.match(text):
            self._creating.add(match["address"])
        elif match := _COMPLETE.match(text):
            address, seconds = match["address"], int(match["h"] or 0) * 3600 + int(match["m"] or 0) * 60
            self.resource_times[address] = self.resource_times.get(address, 0.0) + seconds + int(match["s"])
            self._creating.discard(address)
        elif match := _SUMMARY.fullmatch(text):
            self.summary_has_changes = any(map(int, re.findall(r"\d+", text)))
        if match:
            self._error_lines_left = 0
        return match is not None

    def _continue_error(self, text: str) -> None:
        """Indented lines are left out: they quote the source, which in a variable file may be a secret."""
        self._error_lines_left -= 1
        error, body = self.plain_errors[-1], text.removeprefix("│").removeprefix(" " if text[:1] == "│" else "")
        if body.startswith(("╵", "╷", "Warning: ", "Error: ", "Operation failed: ")):
            self._error_lines_left = 0
        elif match := _ERROR_ADDRESS.fullmatch(body):
            error = replace(error, address=match["address"])
            if match["address"] in self._creating:
                self._creating.remove(match["address"])
                self.failed_creations.append(match["address"])
        elif match := _ERROR_PLACE.match(body):
            error = replace(error, place=error.place or match[1])
        elif body.strip() and not (error.place and body.startswith(" ")):
            error = replace(error, detail=f"{error.detail}\n{body}".lstrip("\n"))
        self.plain_errors[-1] = error
