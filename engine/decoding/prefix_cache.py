"""Automatic prefix caching: which full pages of text the workers still hold, and which they forget first.

A page is a whole number of blocks in both models' stores. It is known by a digest of all the text up to its
end, so equal digests mean equal entries. The workers have the blocks, and this index decides for them.
"""

from array import array
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import takewhile
from math import lcm

from ..workers.loaded_model import LoadedModel, PageChanges
from ..workers.pair import WorkerPair
from ..workers.worker import finish
from .sequence import Sequence

_DIGEST_BYTES = 32


@dataclass
class _Holding:
    """What one running sequence has in one model's store."""

    known: int = 0  # its first so many pages have been looked up or offered
    shared: list[bytes] = field(default_factory=list)  # those whose blocks are also the index's


class _PageIndex:
    """Of one model's store."""

    def __init__(self, page_tokens: int) -> None:
        self.users: dict[bytes, int] = {}  # for each page, the running sequences that hold its blocks
        self.idle = OrderedDict[bytes, None]()  # the pages without any, least recently used first
        self.holdings: dict[int, _Holding] = {}  # by cache
        self.changes = PageChanges(page_tokens, [], [], [])  # that the worker has yet to hear of

    def reuse(self, cache: int, digests: list[bytes]) -> int:
        held = list(takewhile(self.users.__contains__, digests))
        for digest in held:
            self.users[digest] += 1
            self.idle.pop(digest, None)
        self.holdings[cache] = _Holding(len(held), held)
        if held:
            self.changes.reused.append((cache, list(held)))
        return len(held)

    def keep(self, cache: int, digests: list[bytes], count: int) -> None:
        holding = self.holdings[cache]
        for page in range(holding.known, count):
            if (digest := digests[page]) not in self.users:
                self.users[digest] = 1
                holding.shared.append(digest)
                self.changes.kept.append((cache, page, digest))
        holding.known = max(holding.known, count)

    def release(self, cache: int, digests: list[bytes]) -> None:
        """A text's last page is forgotten first, because it is of no use without those before it."""
        for digest in self.holdings.pop(cache).shared:
            self.users[digest] -= 1
        for digest in reversed(digests):
            if self.users.get(digest) == 0:
                self.idle[digest] = None
                self.idle.move_to_end(digest)

    def evict(self, idle_pages: int) -> None:
        while len(self.idle) > idle_pages:
            digest, _ = self.idle.popitem(last=False)
            del self.users[digest]
            self.changes.forgotten.append(digest)


class PrefixCache:
    """Each model has its own index, because a draft that is off reads nothing."""

    def __init__(self, models: WorkerPair) -> None:
        self.models = models
        self.page_tokens = lcm(*(worker.loading.value.block_size for worker in models.workers))
        self._start()

    def reuse(self, sequence: Sequence) -> int:
        """Start a sequence's caches with the pages that are held, and return the target's tokens in them."""
        self._digests[sequence.cache] = []
        # A prefill must read at least one token, for its logits and for H-RAD's features.
        digests = self._digests_of(sequence, sequence.prefill_end - 1)
        target, *draft = self._indexes
        pages = target.reuse(sequence.cache, digests)
        sequence.prefilled = sequence.target_read = pages * self.page_tokens
        for index in draft:
            wanted = digests[:pages] if sequence.schedule.uses_draft else []
            sequence.draft_read = index.reuse(sequence.cache, wanted) * self.page_tokens
        return sequence.prefilled

    def keep(self, sequences: Iterable[Sequence]) -> None:
        """Offer the full pages that they have read. No rollback reaches into those."""
        for sequence in sequences:
            for index, tokens in zip(
                self._indexes, (sequence.target_read, sequence.draft_read), strict=False
            ):
                index.keep(sequence.cache, self._digests_of(sequence, tokens), tokens // self.page_tokens)

    def release(self, sequences: Iterable[Sequence]) -> None:
        """Before their caches are freed. Some may never have run."""
        started = [one for one in sequences if one.cache in self._digests]
        self.keep(started)
        for sequence in started:
            digests = self._digests.pop(sequence.cache)
            for index in self._indexes:
                index.release(sequence.cache, digests)
        self._tell_workers()

    def fit_into(self, free_slots: int) -> None:
        """Before a step's passes, which may need all but so many slots."""
        for index in self._indexes:
            index.evict(free_slots // self.page_tokens)
        self._tell_workers()

    def clear(self) -> None:
        self._start()
        if self.models.close.alive:
            self.models.call_both(LoadedModel.forget_pages)

    def _start(self) -> None:
        self._indexes = [_PageIndex(self.page_tokens) for _ in self.models.workers]
        self._digests: dict[int, list[bytes]] = {}  # by cache, of each running sequence's first pages

    def _digests_of(self, sequence: Sequence, tokens: int) -> list[bytes]:
        """At least those of the full pages in so many of its tokens."""
        digests, size = self._digests[sequence.cache], self.page_tokens
        for page in range(len(digests), tokens // size):
            before = digests[-1] if digests else _salted(sequence.cache_salt)
            text = array("q", sequence.text[page * size : (page + 1) * size]).tobytes()
            digests.append(blake2b(before + text, digest_size=_DIGEST_BYTES).digest())
        return digests

    def _tell_workers(self) -> None:
        calls = []
        for worker, index in zip(self.models.workers, self._indexes, strict=True):
            changes, index.changes = index.changes, PageChanges(self.page_tokens, [], [], [])
            if changes.kept or changes.reused or changes.forgotten:
                calls.append(worker.submit(LoadedModel.change_pages, changes))
        finish(*calls)


def _salted(salt: str) -> bytes:
    """By another hash function than a page's, so that no salt can stand in for a text."""
    return blake2b(salt.encode(errors="surrogatepass"), digest_size=_DIGEST_BYTES, person=b"salt").digest()
