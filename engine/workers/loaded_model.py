"""What both workers have: a model, and numbered caches. They hold no request."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..loading.loader import ModelSpec, load_runner
from ..runners.base import Feed
from ..runners.paging import SequenceCache
from ..runners.stalls import Watch
from .mailbox import Mailbox


class Reading(NamedTuple):
    """Tokens for a cache to read. The first reading opens it."""

    cache: int
    prompt_tokens: int
    kept: int  # the slots that stay before them
    tokens: list[int]


class PageChanges(NamedTuple):
    """What the prefix cache has decided, in this order. A page is known by its digest."""

    page_tokens: int
    kept: list[tuple[int, int, bytes]]  # a cache, and which of its pages
    reused: list[tuple[int, list[bytes]]]  # a new cache, and its first pages
    forgotten: list[bytes]


class LoadedModel:
    def __init__(self, spec: ModelSpec) -> None:
        self.runner, self.info = load_runner(spec)
        self.caches: dict[int, SequenceCache] = {}
        # By cache, the outputs of its newest passes that a later call may need. They stay on the device.
        self.outputs: dict[int, Any] = {}
        self.pages: dict[bytes, list[int]] = {}  # the prefix cache's blocks

    def open_mailbox(self, path: str, vocab_size: int, in_process: bool) -> None:
        self.mailbox = Mailbox(path, vocab_size, in_process)

    def reserve(self, needs: Sequence[int], shared: int) -> None:
        last_block = self.runner.store.block_size if shared else 0  # of the prefix, which each has a copy of
        self.runner.reserve([need + last_block for need in needs], shared)

    def watch(self) -> None:
        self._watch = Watch()

    def end_watch(self) -> Counter[str]:
        return self._watch.end()

    def set_budget(self, slots: int) -> None:
        self.runner.store.budget = slots

    def scrub(self) -> None:
        self.runner.store.scrub()

    def feed(self, reading: Reading) -> Feed:
        if reading.cache not in self.caches:
            self.caches[reading.cache] = self.runner.open(reading.prompt_tokens)
        cache = self.caches[reading.cache]
        cache.truncate(reading.kept)
        return Feed(cache, reading.tokens)

    def release(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self.outputs.pop(number, None)
            if number in self.caches:
                self.caches.pop(number).truncate(0)

    def change_pages(self, changes: PageChanges) -> None:
        store = self.runner.store
        count = changes.page_tokens // store.block_size
        for number, page, digest in changes.kept:
            self.pages[digest] = store.share(self.caches[number].blocks[page * count : (page + 1) * count])
        for number, digests in changes.reused:
            self.caches[number] = self.runner.open()
            self.caches[number].start_with([block for digest in digests for block in self.pages[digest]])
        for digest in changes.forgotten:
            store.give_back(self.pages.pop(digest))

    def forget_pages(self) -> None:
        while self.pages:
            self.runner.store.give_back(self.pages.popitem()[1])

    def read_prefix(self, number: int, prompt: list[int]) -> None:
        """Read all but a prompt's last token into a new cache."""
        feed = self.feed(Reading(number, len(prompt), 0, prompt[:-1]))
        if feed.tokens:
            self.runner.forward([feed])

    def share(self, source: int, numbers: Iterable[int]) -> None:
        """Open these caches as forks of another. They are left set aside."""
        self.caches |= {number: self.caches[source].fork() for number in numbers}

    def switch(self, leaving: Iterable[int], entering: Iterable[int]) -> None:
        """Set some caches aside and take up others, so that those run as if they were alone."""
        for number in self.caches.keys() & leaving:
            self.caches[number].set_aside()
        for number in sorted(self.caches.keys() & entering):
            self.caches[number].put_back()
