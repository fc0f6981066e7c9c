"""How long the first page takes to answer after a change, in Chromium, once the simulator is compiled.

python -m benchmarks.first_page
"""

import json
import re
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from specbranch.engine.loading.devices import Device
from tests.served_app import served_app

# Fixed before any result was seen. Each is new to the app, and stays for those after it.
CHANGES = (
    ("Requests at once", "1"),
    ("GPU", "B200"),
    ("Requests at once", "64"),
    ("Model", "Qwen/Qwen3-32B"),
    ("Requests at once", "256"),
    ("Model", "meta-llama/Llama-3.1-8B-Instruct"),
    ("Requests at once", "1024"),
    ("Requests at once", "32"),
    ("Model", "deepseek-ai/DeepSeek-V3"),
    ("GPU", "H200"),
)


def main() -> None:
    seconds = {}
    program = Path(sys.executable).with_name("specbranch")
    with served_app(program, Path.cwd()) as (address, _), sync_playwright() as playwright:
        browser = shutil.which("chromium") or shutil.which("chromium-headless-shell")
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.goto(address)
        page.get_by_text("Each box is a token").wait_for(timeout=600_000)
        for label, value in CHANGES:
            field = page.get_by_label(label, exact=True)
            field.fill(value)
            start = time.perf_counter()
            field.press("Enter")
            # The command comes after the answer, and names the change.
            page.locator("code", has_text=re.compile(rf"^specbranch predict .* {value} ")).wait_for()
            seconds[f"{label}: {value}"] = round(time.perf_counter() - start, 2)
            page.locator("[data-test-script-state=notRunning]").wait_for()
    text = json.dumps({"hardware": Device("cpu").hardware(), "seconds": seconds}, indent=1)
    Path(__file__).with_suffix(".json").write_text(text + "\n")
    print(text)


if __name__ == "__main__":
    main()
