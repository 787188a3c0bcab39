"""The shape of the package: no import cycles, and one meaning for each class name."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp

import storbench

# Their owners remove these as they go.
CYCLES_TO_BREAK = [
    "storbench.s3.",
    "storbench.workloads.",
]
NAMES_TO_CHANGE = [
    "Command",  # dialects, cli
    "Entry",  # dialects, s3
    "Evidence",  # block, s3
    "Files",  # dialects, workloads
    "Held",  # block, cluster
    "Kind",  # block, workloads
    "Location",  # block, workloads
    "Named",  # s3, workloads
    "Place",  # block, s3
    "Route",  # block, s3
    "Setting",  # dialects, qualification
    "Transfer",  # block, workloads
]


def test_no_modules_import_each_other_in_a_cycle():
    """Imports within functions, and those for type checkers, count too."""
    graph = grimp.build_graph("storbench", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # The two documented exceptions. Both load on first use.
    imports["storbench"].clear()
    imports["storbench.results.display"] -= {"storbench.views.display", "storbench.stored"}
    for module in imports:
        if module.startswith(tuple(CYCLES_TO_BREAK)):
            imports[module].clear()

    graphlib.TopologicalSorter(imports).prepare()  # a CycleError lists the modules


def test_no_two_classes_share_a_name():
    package = Path(storbench.__file__).parent
    files = defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(path.relative_to(package)))

    shared = {name: paths for name, paths in files.items() if len(paths) > 1}
    shared = {name: paths for name, paths in shared.items() if name not in NAMES_TO_CHANGE}
    assert "Result" in files
    assert shared == {}
