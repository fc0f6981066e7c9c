"""Tell the servers' logs apart, and never take speculation that cannot be read for none."""

import re

from ....sim.support.errors import InputError
from ..statistics import Statistics
from . import llama_cpp, prometheus, sglang, vllm

# A label with a figure above 0. Servers without speculation print some of these with 0 or None.
_SIGN = re.compile(
    r"SpecDecoding metrics|Speculative metrics|SpeculativeConfig\("
    r"|(?:accept(?:ance|ed)?[ _](?:len|length|rate)|draft acceptance|#gen drafts|draft_n|spec_verify_ct"
    r"|num_spec(?:ulative)?_tokens)(?: \(%\))?['\"]? ?[:=] ?['\"]?[0.,]*[1-9]"
    # A server's command or its arguments, as a saved terminal has them.
    r"|--speculative[-_](?:algo|config|model|draft|num)|--num[-_]speculative|--model-draft"
    r"|speculative_algorithm['\"]? ?[:=] ?['\"](?!none)",
    re.IGNORECASE,
)
# From here to the line's end, vLLM, SGLang and llama.cpp log what a client sent or was sent.
_CLIENT_TEXT = re.compile(
    r"(?:Received request |Generated response |Request \S+ (?:details|JSON body):|response_body="
    r"|Receive[\w ]*: obj=|Finish: obj=|request\.(?:received|finished)|re(?:quest|sponse): +[\[{]).*"
)


def without_client_text(text: str) -> str:
    """A prompt may quote a server's settings or its log, and is neither."""
    return _CLIENT_TEXT.sub("", text)


def read_log(text: str, gamma: int | None) -> Statistics | None:
    """None if the text is none of these logs. `gamma` serves those that do not tell it."""
    text = re.sub(r"[ \t]{2,}|\t", " ", text)
    best = None
    for server in (prometheus, vllm, sglang, llama_cpp):
        found = server.read(text, gamma)
        if found and found.acceptance:
            return found
        if found and (best is None or found.speculates > best.speculates):
            best = found
    if not (best and best.speculates) and (sign := sign_of_speculation(text)):
        raise InputError(
            f"{sign} shows speculation, in a form that specbranch cannot read. Give the server's log with "
            "its lines whole, or put the figures in a benchmark table"
        )
    return best


def sign_of_speculation(text: str) -> str | None:
    """The first line that shows any, for a message."""
    if not (found := _SIGN.search(text)):
        return None
    line, words = text.count("\n", 0, found.start()) + 1, text[found.start() : found.start() + 50]
    return f"line {line} ({words.splitlines()[0]!r})"
