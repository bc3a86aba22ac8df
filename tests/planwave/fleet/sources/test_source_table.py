from planwave.fleet.sources import SOURCES
from planwave.fleet_file.schema import ENTRY_KINDS


def test_every_kind_of_entry_has_a_source():
    assert set(SOURCES) == set(ENTRY_KINDS.values())


def test_every_kind_of_entry_requires_the_key_that_marks_it():
    assert [kind for kind, entry in ENTRY_KINDS.items() if entry.model_fields[kind].is_required()] == list(ENTRY_KINDS)
