"""What the release's manual shows of real decoding. Tiny models lie in folders of the names that it gives."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from specbranch import analysis, sim
from tests.release import manual
from tests.served_app import served_app
from tests.tiny_models import build, perturbed, word_tokenizer

pytestmark = pytest.mark.slow

TARGETS = ["TARGET", "openai-community/gpt2", "Qwen/Qwen3-32B", "Qwen/Qwen2.5-7B", "Llama-3.1-8B"]
TARGETS += ["HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"]
DRAFTS = ["DRAFT", "distilbert/distilgpt2", "Qwen/Qwen3-0.6B", "Qwen/Qwen2.5-0.5B", "Llama-3.2-1B"]
DRAFTS += ["HuggingFaceTB/SmolLM2-135M-Instruct"]
PAIRS = ["smollm2-135m-instruct--smollm2-360m-instruct", "smollm2-135m-instruct--smollm2-1.7b-instruct"]
BLOCKS = [one for one in manual.blocks("sh") if manual.runs_models(one.text)]
SNIPPETS = [one for one in manual.blocks("python") if manual.runs_models(one.text)]


@pytest.fixture(scope="module")
def stand_ins(tiny):
    """The folders of a target and a draft, and their profile."""
    template = "w1 {% for message in messages %}{{ message['content'] }} {% endfor %}w2"
    # Answers end after a few dozen tokens, so that the commands' default lengths cost little.
    model, tokenizer = build(context=4096, eos_token_id=63), word_tokenizer(chat_template=template)
    target, draft = tiny.save(model, tokenizer), tiny.save(perturbed(model), tokenizer)
    pair = analysis.profile(target=target, draft=draft, limit=12, workers="threads")
    return target, draft, sim.load_pair(pair.path)


@pytest.fixture(autouse=True)
def with_stand_ins(folder, stand_ins, specbranch_home, monkeypatch):
    """A folder goes before a hub name, and a user's own profile before a shipped one."""
    target, draft, pair = stand_ins
    for names, model in ((TARGETS, target), (DRAFTS, draft)):
        for name in names:
            shutil.copytree(model, folder / name)
    pairs = shutil.copytree(pair.path.parent, specbranch_home / "pairs")
    for name in PAIRS:
        shutil.copy(pair.path, Path(pairs, f"{name}.json"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@contextmanager
def serving(words):
    """Its port. A later flag replaces the manual's 8000, which another program may hold."""
    command = [manual.SPECBRANCH, *words[1:], "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r":(\d+)/v1", server.stdout.readline())
            assert address, "the server did not start"
            yield address[1]
        finally:
            server.terminate()


@pytest.mark.parametrize("block", BLOCKS, ids=lambda one: f"{one.page}: {' '.join(one.text.split()[:4])}")
def test_a_block_of_commands_runs(folder, block):
    """In order, since a command may read what the one before it saved."""
    for words in (one for one in block.commands if one[0] == "specbranch"):
        if words[1] == "serve":
            with serving(words) as port:
                assert int(port) > 0
        elif words[1] == "app":
            with served_app(manual.SPECBRANCH, folder, options=words[2:]) as (_, app):
                assert app.poll() is None
        else:
            assert manual.output_of(manual.SPECBRANCH, *words[1:]).strip(), words


@pytest.mark.parametrize("block", SNIPPETS, ids=lambda one: one.page)
def test_a_snippet_runs(block):
    assert manual.run_script(block.text).strip()


def test_the_client_gets_an_answer_from_the_server():
    (words,) = [
        words for one in BLOCKS if one.page == "serving" for words in one.commands if "serve" in words
    ]
    (client,) = [one.text for one in manual.blocks("python") if "OpenAI" in one.text]
    with serving(words) as port:
        script = client.replace(":8000/", f":{port}/")
        assert manual.run_script(script, env=os.environ | {"no_proxy": "127.0.0.1"}).startswith("w")


@pytest.mark.parametrize("example", manual.examples(with_models=True))
def test_an_example_runs(example):
    assert manual.output_of(sys.executable, f"examples/{example}").strip()
