"""Reads the answer in a reply, and says which answers are equal."""

from thinkrate.estimators.answers.extraction import extract

__all__ = ["extract"]
