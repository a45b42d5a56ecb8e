"""Reads the answer in a reply, and says which answers are equal."""

from thinkrate.estimators.answers.extraction import extract
from thinkrate.estimators.answers.shape import Shape, shape_of

__all__ = ["Shape", "extract", "shape_of"]
