"""A text as a student sees it: the encoder's embedding, and hashed runs of its characters."""

import unicodedata
import zlib

import numpy as np
from numpy.typing import NDArray

BUCKETS = 1024
NGRAM_SIZES = (2, 3, 4)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

Vectors = NDArray[np.float32]
Quantised = NDArray[np.int8]


def packed(embedding: Vectors, text: str) -> bytes:
    """Both parts at a byte a number, compressed. This is all that is kept of a text."""
    return zlib.compress(quantised(embedding).tobytes() + quantised(_ngrams(text)).tobytes(), 1)


def unpacked(vector: bytes) -> Quantised:
    return np.frombuffer(zlib.decompress(vector), np.int8)


def blended(vectors: Quantised, ngram_share: float) -> Quantised:
    """Unpacked vectors, weighted so that the n-grams make up this share of the cosine between two."""
    embeddings, ngrams = vectors[..., :-BUCKETS], vectors[..., -BUCKETS:]
    if not ngram_share:
        return embeddings
    parts = [unit(embeddings) * (1 - ngram_share) ** 0.5, unit(ngrams) * ngram_share**0.5]
    return quantised(np.concatenate(parts, axis=-1))


def unit(vectors: Vectors | Quantised) -> Vectors:
    floats = vectors.astype(np.float32)
    floats /= np.maximum(np.linalg.norm(floats, axis=-1, keepdims=True), 1e-12)
    return floats


def quantised(vectors: Vectors) -> Quantised:
    """Only a vector's direction matters, so its largest number is scaled to 127."""
    largest = np.maximum(np.abs(vectors).max(axis=-1, keepdims=True), 1e-12)
    rounded: Quantised = np.rint(vectors / largest * 127).astype(np.int8)
    return rounded


def _ngrams(text: str) -> Vectors:
    """Counts by bucket. Each n-gram has a random sign, so that collisions cancel out on average."""
    spaced = f" {' '.join(unicodedata.normalize('NFKC', text).casefold().split())} "
    codes = np.frombuffer(spaced.encode("utf-32-le", "replace"), "<u4").astype(np.uint64)
    counts, hashes = np.zeros(BUCKETS, np.float32), codes * _MULTIPLIER
    for size in NGRAM_SIZES:
        hashes = (hashes[:-1] ^ hashes[:-1] >> 29 ^ codes[size - 1 :]) * _MULTIPLIER
        signs = np.where(hashes >> 63, 1.0, -1.0)
        counts += np.bincount((hashes >> 48).astype(np.intp) % BUCKETS, signs, BUCKETS)
    return counts
