"""Takes the place of the bundle's perform.py. A stage does what STAND_IN says of it, and else passes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    name, orders = sys.argv[1], json.loads(os.environ["STAND_IN"])
    home, order = Path(os.environ["SPECBRANCH_HOME"]), orders.get(name)
    if order == "fail":
        sys.exit(f"the cause of {name}'s failure")
    if order == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if order == "hang":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (home / "child").write_text(str(child.pid))
        child.wait()
    if name == "host":
        print(json.dumps({"gpus": [orders.get("gpu", "A")]}))
    elif name == "summary":
        print("the summary")
    else:
        (home / "reports").mkdir(exist_ok=True)
        (home / "reports" / f"{name}.json").write_text(json.dumps(sys.argv[2:]))
