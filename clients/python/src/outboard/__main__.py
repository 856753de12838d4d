"""The `outboard` command, which hands over to the binary."""

import os
import signal
import sys

from ._binary import find_binary
from ._errors import StartError


def main() -> None:
    try:
        binary = find_binary()
    except StartError as error:
        sys.exit(f"error: {error}")
    if sys.platform != "win32":
        # Python ignores these, and the binary and its commands would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(binary, ["outboard", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"error: can't run {binary}: {error.strerror}")


if __name__ == "__main__":
    main()
