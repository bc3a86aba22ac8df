import json
import tracemalloc
from types import SimpleNamespace

from flows.cli.output import print_json


def test_a_large_document_is_printed_in_one_write_and_with_little_memory(monkeypatch):
    document = [{"name": f"w{number}", "tags": ["é", None, {}]} for number in range(3000)]
    writes = []
    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=writes.append, flush=lambda: None))
    tracemalloc.start()
    print_json(document)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert list(filter(None, writes)) == [json.dumps(document, indent=1) + "\n"]
    assert peak < 3 * len(writes[0])
