"""A worker process's entry point. It is run by path, so that it watches its parent before torch loads."""

import gc
import os
import sys
import threading
from multiprocessing.connection import Connection


def _exit_with_parent() -> None:
    # The parent holds the other end of stdin and never writes, so this returns when the parent is gone.
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _freeze_survivors() -> None:
    """Loading imports the model's own code, and may leave weights in cycles, which must go first."""
    gc.collect()
    gc.freeze()


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # Walking torch's objects is slow: it would delay the start, and later stall a timed pass.
    gc.disable()
    from specbranch.engine.workers.worker import serve

    gc.freeze()
    gc.enable()
    serve(Connection(int(sys.argv[1])), loaded=_freeze_survivors)
    os._exit(0)


if __name__ == "__main__":
    main()
