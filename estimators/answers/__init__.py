"""Reads the answer in a reply, and says which answers are equal."""

from thinkrate.estimators.answers.classes import labels_of
from thinkrate.estimators.answers.extraction import extract, read_label
from thinkrate.estimators.answers.samples import read_together
from thinkrate.estimators.answers.shape import Shape, shape_of
from thinkrate.estimators.answers.vocabulary import ABSTAINED

__all__ = ["ABSTAINED", "Shape", "extract", "labels_of", "read_label", "read_together", "shape_of"]
