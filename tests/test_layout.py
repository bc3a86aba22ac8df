"""What import-linter, in `make lint`, does not check."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
PACKAGES = ("blocks", "flows", "planwave", "tasks")


def test_no_folder_has_more_than_20_files():
    files = (
        path for folder in (*PACKAGES, "benchmarks", "tests") for path in (ROOT / folder).rglob("*") if path.is_file()
    )
    sizes = Counter(path.parent for path in files if path.parent.name != "__pycache__")
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_no_module_is_in_an_import_cycle():
    """import-linter compares the modules of one folder, and so misses a cycle through its `__init__.py`."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
