"""Which changes of an upstream's output `--changed` notices."""

import hashlib

import pytest

from planwave.engine_output.values import load_exactly, output_from
from planwave.record.documents import Success
from planwave.rollout.changed import hash_outputs, is_unchanged
from planwave.secrets.hashes import with_key


def hashes(text, value_type):
    return hash_outputs({"o": output_from({"value": load_exactly(text), "type": value_type})})


def agree(before, now):
    return is_unchanged(Success.model_construct(fingerprint="f", read={"up": before}), "f", {"up": now})


@pytest.mark.parametrize(
    ("before", "now"),
    [
        (("0.12345678901234567890123", "number"), ("0.12345678901234567890124", "number")),
        (("0.1", "number"), ("0.10000000000000000000001", "number")),
        (('["a"]', ["list", "string"]), ('["a"]', ["set", "string"])),
        (('{"a": []}', ["object", {"a": ["tuple", []]}]), ('{"a": []}', ["object", {"a": ["list", "bool"]}])),
        (('["a"]', ["list", "string"]), ('["b"]', None)),
    ],
)
def test_a_change_of_far_digits_or_of_type_counts(before, now):
    assert agree(hashes(*before), hashes(*before))
    assert not agree(hashes(*before), hashes(*now))


@pytest.mark.parametrize(("text", "value_type"), [('"a"', "string"), ("0.5", "number"), ('["a"]', ["set", "string"])])
def test_the_hash_of_an_earlier_release_still_holds_once_it_is_keyed(text, value_type):
    stored = {"o": with_key(hashlib.sha256(text.encode()).hexdigest())}
    assert agree(stored, hashes(text, value_type))
    assert not agree(stored, hashes('"other"', "string"))
    assert not agree(stored, {})
