"""The shape of the package: no import cycles, and one meaning for each class name."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import grimp

import storbench


def test_no_modules_import_each_other_in_a_cycle():
    """Imports within functions, and those for type checkers, count too."""
    graph = grimp.build_graph("storbench", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # The exceptions, which load on first use: the public names, and showing and saving a result.
    imports["storbench"].clear()
    imports["storbench.results.display"] -= {"storbench.views.display", "storbench.stored"}

    graphlib.TopologicalSorter(imports).prepare()  # a CycleError lists the modules


def test_no_two_classes_share_a_name():
    package = Path(storbench.__file__).parent
    files = defaultdict(list)
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(str(path.relative_to(package)))

    shared = {name: paths for name, paths in files.items() if len(paths) > 1}
    assert "Result" in files
    assert shared == {}
