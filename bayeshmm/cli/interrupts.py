"""A prompt Ctrl-C. Python raises KeyboardInterrupt only between calls, and a compiled call can be long."""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from bayeshmm.cli.console import Exit

_SECONDS_TO_TIDY_UP = 2


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Take over the process's SIGINT for good. Libraries may wrap an interrupt in an error of their own."""
    pressed = Event()

    def interrupt(*_: object) -> None:
        pressed.set()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
        _exit_soon_after_interrupt()
    try:
        yield
    except Exception:
        if pressed.is_set():
            raise KeyboardInterrupt from None
        raise


def _exit_soon_after_interrupt() -> None:
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())

    def watch() -> None:
        with receiver, sender:
            while signal.SIGINT not in receiver.recv(64):
                pass
            time.sleep(_SECONDS_TO_TIDY_UP)
            os._exit(Exit.INTERRUPTED)

    Thread(target=watch, daemon=True).start()
