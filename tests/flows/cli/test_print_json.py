import json
import tracemalloc

from flows.cli.output import print_json


def test_a_large_document_is_printed_with_little_memory(monkeypatch, tmp_path):
    document = [{"name": f"w{number}", "tags": ["é", None, {}]} for number in range(3000)]
    with (tmp_path / "out").open("w") as stdout:
        monkeypatch.setattr("sys.stdout", stdout)
        tracemalloc.start()
        print_json(document)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    printed = (tmp_path / "out").read_text()
    assert printed == json.dumps(document, indent=1) + "\n"
    assert peak < 3 * len(printed)
