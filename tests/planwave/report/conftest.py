import os
import pty
import sys
import termios

import pytest

from planwave.report.streams import terminal_on_stdin


class Terminal:
    """A pseudo-terminal, seen from the person's side."""

    def __init__(self):
        self.keyboard, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (12, 100))
        os.set_blocking(self.keyboard, False)
        self.stream = os.fdopen(os.dup(self.device), "w", encoding="utf-8")
        self._shown = b""

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def screen(self):
        """Everything written so far."""
        try:
            while chunk := os.read(self.keyboard, 65536):
                self._shown += chunk
        except BlockingIOError:
            pass
        return self._shown.decode(errors="replace")

    def hang_up(self):
        if self.keyboard is not None:
            os.close(self.keyboard)
            self.keyboard = None


@pytest.fixture
def attach_terminal(monkeypatch):
    """Call it in the test's body: pytest puts its own stderr back between set-up and the test."""
    terminal_on_stdin.cache_clear()  # it would remember that an earlier test's terminal hung up
    terminal = Terminal()
    stdin = os.dup(0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("LINES", "12")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("NO_COLOR", raising=False)

    def attach():
        os.dup2(terminal.device, 0)
        monkeypatch.setattr(sys, "stderr", terminal.stream)
        return terminal

    yield attach
    monkeypatch.undo()
    os.dup2(stdin, 0)
    terminal.stream.close()
    terminal.hang_up()
    os.close(terminal.device)
    os.close(stdin)
