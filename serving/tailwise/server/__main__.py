"""The supervisor starts each worker as `python -m tailwise.server SOCKET`."""

import signal
import sys

# Ctrl-C and a closing terminal reach the whole process group. The supervisor answers for all.
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.signal(signal.SIGHUP, signal.SIG_IGN)

from tailwise.server.worker import work  # noqa: E402

work(int(sys.argv[1]))
