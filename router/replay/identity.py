"""Which records are the same question, so that one is never on both sides of a split."""

import hashlib
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence

from thinkrate.estimators.records import Record

KEPT_FINGERPRINTS = 1024
INSTRUCTION_SHARE, INSTRUCTION_PROMPTS = 0.1, 3
"""A sentence is an instruction if this share, and this many, of a file's prompts have it."""

_SENTENCE_END = re.compile(r"(?<=[.?!:])\s+|(?<=[。？！：])|\n")


def identify(records: Sequence[Record], datasets: Sequence[str]) -> list[tuple[int, int]]:
    """Each record's key, which its twins in these records share, and its fingerprint, which any copy shares.

    Twins have one id in one data set, or the same text once their files' instructions are taken out.
    """
    asked = [_sentences(record) for record in records]
    files: dict[Hashable, set[tuple[str, ...]]] = defaultdict(set)
    for record, dataset, sentences in zip(records, datasets, asked, strict=True):
        files[record.model, dataset].add(sentences)
    cores = {file: _cores(prompts) for file, prompts in files.items()}
    keys: dict[Hashable, int] = {}
    found = []
    for record, dataset, sentences in zip(records, datasets, asked, strict=True):
        core, trimmed = cores[record.model, dataset][sentences]
        media = _media(record)
        texts = [(text, media) for text in (" ".join(sentences), core, trimmed) if text]
        names = [*texts, (dataset, record.id)]
        key = next((keys[name] for name in names if name in keys), len(keys))
        for name in names:
            keys.setdefault(name, key)
        content = (core, media) if core else [sample.tokens for sample in record.samples]
        found.append((key, int.from_bytes(hashlib.blake2b(repr(content).encode(), digest_size=6).digest())))
    return found


def kept(fingerprints: Iterable[int]) -> list[int]:
    """The lowest fingerprints: a fair sample of bounded size, against which any other set can be checked."""
    return sorted(set(fingerprints))[:KEPT_FINGERPRINTS]


def share_seen(fingerprints: Iterable[int], seen: Collection[int]) -> float:
    """The share of the questions that are among those from which `seen` was `kept`."""
    known = set(seen)
    highest = max(known) if len(known) >= KEPT_FINGERPRINTS else float("inf")
    checked = {each for each in fingerprints if each <= highest}
    return len(checked & known) / max(len(checked), 1)


def _sentences(record: Record) -> tuple[str, ...]:
    parts = (part for role, text in record.turns if role != "system" for part in _SENTENCE_END.split(text))
    return tuple(filter(None, (" ".join(part.split()) for part in parts)))


def _cores(prompts: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], tuple[str, str]]:
    """Each prompt less the file's instructions; and that, less the words with which all begin and end."""
    counts = Counter(sentence for sentences in prompts for sentence in set(sentences))
    common = max(INSTRUCTION_PROMPTS, INSTRUCTION_SHARE * len(prompts))
    words = {
        sentences: " ".join([s for s in sentences if counts[s] < common] or sentences).split()
        for sentences in prompts
    }
    head = tail = 0
    if len(prompts) >= INSTRUCTION_PROMPTS:
        head = _shared_start(words.values())
        tail = _shared_start([own[head:][::-1] for own in words.values()])
    return {
        sentences: (" ".join(own), " ".join(own[head : len(own) - tail])) for sentences, own in words.items()
    }


def _shared_start(texts: Collection[list[str]]) -> int:
    first, last = min(texts), max(texts)
    return next((place for place, word in enumerate(first) if word != last[place]), len(first))


def _media(record: Record) -> int:
    """A checksum of the conversation's parts that are not text, such as pictures."""
    contents = (message.get("content") for message in record.messages or ())
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return zlib.crc32(repr([p for p in parts if isinstance(p, dict) and "text" not in p]).encode())
