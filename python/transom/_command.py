"""The `transom` command, as pip installs it."""

import os
import signal
import sys

from transom._loader import core


def main() -> int:
    # Python's own handler would only act once the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return core.run_command_line([os.fsencode(argument) for argument in sys.argv])
