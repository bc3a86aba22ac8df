"""Marks on some of a test's cases."""

import pytest


def first_then_extended(first, *others):
    """Parameters of which `make test` runs the first, and `make test-extended` the others."""
    return [first, *extended(others)]


def extended(values):
    return [pytest.param(each, marks=pytest.mark.extended) for each in values]
