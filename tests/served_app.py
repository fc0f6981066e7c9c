"""Start `specbranch app` as a user does, on a free local port."""

import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, build_opener


@contextmanager
def served_app(program, folder, environment=None, options=()):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"http://localhost:{port}"
    command = [program, "app", *options, "--port", str(port), "--headless"]
    with subprocess.Popen(command, cwd=folder, env=environment) as server:
        try:
            while not _answers(address):
                assert server.poll() is None, "the app stopped"
                time.sleep(0.2)
            yield address, server
        finally:
            server.kill()


def _answers(address):
    with suppress(OSError), build_opener(ProxyHandler({})).open(f"{address}/_stcore/health", timeout=5):
        return True
    return False
