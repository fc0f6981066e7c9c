"""Text that is decoded token by token is the whole answer's, and costs the same for each token."""

import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from specbranch.engine import Engine
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.loading.streaming import Detokenizer, StopSearch, TextStream, before_stop
from specbranch.engine.loading.tokenizer import Tokenizer
from tests.tiny_models import PROMPT

END, UNKNOWN_ID = "</s>", 9999
PIECES = [" go", "a", " ", "\n", "語", "語語", "🙂", "é", END, "half", "stray", "unknown"]


def byte_level():
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator(["語語語 go go🙂🙂é"] * 3, vocab_size=266, show_progress=False)
    return words._tokenizer


def sentencepiece(*decoders):
    vocabulary = {"<unk>": 0, "▁": 1, "a": 2, "▁go": 3} | {f"<0x{byte:02X}>": 4 + byte for byte in range(256)}
    model = tokenizers.models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True, ignore_merges=True)
    words = tokenizers.Tokenizer(model)
    words.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    words.decoder = tokenizers.decoders.Sequence(list(decoders))
    return words


steps = tokenizers.decoders
KINDS = {
    "byte level": byte_level,
    "llama": lambda: sentencepiece(
        steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)
    ),
    "metaspace": lambda: sentencepiece(steps.Metaspace(), steps.ByteFallback()),
}


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    PreTrainedTokenizerFast(tokenizer_object=KINDS[request.param](), eos_token=END).save_pretrained(folder)
    return Tokenizer(ModelSource.parse(folder), None)


def ids_of(tokenizer, pieces):
    rare = tokenizer.encode("𓀀", raw=True)
    broken = {"half": rare[:2], "stray": rare[-1:], "unknown": [UNKNOWN_ID]}
    return [token for piece in pieces for token in broken.get(piece) or tokenizer.encode(piece, raw=True)]


answers = st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([1, 1, 2, 30])), max_size=12).map(
    lambda runs: [piece for piece, count in runs for _ in range(count)]
)


@settings(max_examples=60, deadline=None)
@example(pieces=[" ", *[END] * 30, " go"], size=1, continues=False)
@example(pieces=[*[END] * 30, " ", " go"], size=1, continues=False)
@example(pieces=["half", *[END] * 30, "stray", "stray", "a"], size=1, continues=True)
@given(pieces=answers, size=st.integers(1, 7), continues=st.booleans())
def test_a_stream_gives_the_whole_answers_text(tokenizer, pieces, size, continues):
    ids, sent = ids_of(tokenizer, pieces), []
    tokenizer = tokenizer.continuing if continues else tokenizer
    stream = TextStream(tokenizer, sent.append)
    for first in range(0, len(ids), size):
        stream.add(ids[first : first + size])
        assert tokenizer.decode(ids[: first + size])[:-1] in "".join(sent)  # nothing else is held back
    stream.add([], final=True)
    assert "".join(sent) == tokenizer.decode(ids)


@settings(max_examples=60, deadline=None)
@example(pieces=["語"] * 30 + ["🙂", "a", " go"], stop=["語🙂a g", "éé"])
@given(pieces=answers, stop=st.lists(st.sampled_from(["a g", "語🙂", "\n\n", "o語", "é" * 20]), min_size=1))
def test_a_stop_string_is_found_at_its_last_token_and_never_sent(tokenizer, pieces, stop):
    ids, sent = ids_of(tokenizer, pieces), []
    search, stream = StopSearch(stop, Detokenizer(tokenizer)), TextStream(tokenizer, sent.append, stop)
    for count, token in enumerate(ids, 1):
        search, text = search.after([token]), tokenizer.decode(ids[:count])
        assert search.found == any(one in text for one in stop)
        stream.add([token], final=search.found or count == len(ids))
        if search.found or count == len(ids):
            assert "".join(sent) == before_stop(text, stop)
            break


@pytest.fixture
def decoded(monkeypatch):
    """How many tokens each call decodes."""
    counts, decode = [], Tokenizer.decode
    monkeypatch.setattr(Tokenizer, "decode", lambda one, ids: counts.append(len(ids)) or decode(one, ids))
    return counts


@pytest.mark.parametrize("piece", ["語語", "stray", END, " "])
def test_no_run_of_tokens_makes_the_window_grow(tokenizer, decoded, piece):
    stream = TextStream(tokenizer, lambda text: None)
    for token in ids_of(tokenizer, [piece] * 200):
        stream.add([token])
    assert max(decoded) < 30


def test_an_answer_is_decoded_whole_only_at_its_end(tiny, decoded):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        sent = []
        result = engine.generate(PROMPT, "sps", 150, gamma=3, stop="never", on_text=sent.append)
    assert "".join(sent) == result.text and [count for count in decoded if count >= 30] == [150]
