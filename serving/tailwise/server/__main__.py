"""The supervisor starts each worker as `python -m tailwise.server SOCKET`."""

import signal
import sys

# Ctrl-C reaches the whole process group, and the supervisor answers it for all.
signal.signal(signal.SIGINT, signal.SIG_IGN)

from tailwise.server.worker import work  # noqa: E402

work(int(sys.argv[1]))
