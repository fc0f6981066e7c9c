"""Every command that reads a file says so if it is not in Unicode."""

import gzip
import subprocess
import sys
from pathlib import Path

from specbranch.analysis import forecast, plan, read
from specbranch.analysis.readers.text import read_text
from specbranch.analysis.validation.prompt_pool import PromptPool
from specbranch.sim import Sampling
from tests import samples


def saved(folder, name, text):
    (folder / name).write_text(f"{text}\n", "cp1252")
    return folder / name


def test_the_note_reaches_the_user(tmp_path):
    configs = "target,gpu,k,max_concurrency,requests,total_input_tokens,total_output_tokens,remark\n"
    configs += "Qwen3-4B,H100,0,1,2,20,20,café"
    scenario = (
        'name = "café"\ntarget = "Qwen3-4B"\ngpu = "H100"\ntp = 1\nrate = 1\ntpot_ms = 40\nmethod = "ar"'
    )
    noted = {
        "a.txt": PromptPool.read(saved(tmp_path, "a.txt", "café"), Sampling(), False, 8).notes,
        "a.log": read(saved(tmp_path, "a.log", f"{samples.VLLM_LOG}café")).notes,
        "a.csv": forecast(None, saved(tmp_path, "a.csv", configs)).attrs["notes"],
        "a.toml": plan(saved(tmp_path, "a.toml", scenario)).notes,
    }
    for name, notes in noted.items():
        assert notes[0].startswith(f"{name} is not in Unicode, and was read as windows-1252")


def test_a_declaration_inside_a_utf_8_file_is_just_text(tmp_path):
    text = '<?xml version="1.0" encoding="latin-1"?> é, 为什么'
    (tmp_path / "a.txt").write_text(text, "utf-8")
    assert read_text(tmp_path / "a.txt") == text


def test_a_packed_log_gets_one_message(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(samples.VLLM_LOG.encode() + bytes(range(256)), mtime=0))
    # In a process of its own, since pytest takes over what libraries log.
    command = [Path(sys.executable).with_name("specbranch"), "import", "a.gz"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
    assert said == "Error: a.gz is not a text file. Unpack it, or save it as UTF-8 text.\n"
