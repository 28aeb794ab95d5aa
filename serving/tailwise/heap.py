"""glibc hands a batch's arrays back to the system, and the next pays for them in page faults."""

import numpy as np


def keep_freed_blocks(mebibytes: int) -> None:
    """After freeing a block this large, it keeps smaller ones. It heeds those under 32 MiB."""
    np.empty(mebibytes * 2**20, np.uint8)
