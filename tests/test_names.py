"""One name stands for one type."""

import ast
from collections import defaultdict

from tests.support.docs import ROOT


def types_in(path):
    """Classes and aliases. A type variable means nothing outside its module, and so is left out."""
    for node in ast.parse(path.read_text("utf-8")).body:
        match node:
            case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar" | "ParamSpec"))):
                pass
            case ast.ClassDef(name=name):
                yield name
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if name[0].isupper() and not name.isupper():
                    yield name


def test_no_public_type_name_is_defined_twice():
    places = defaultdict(set)
    for folder in ("estimators", "policies", "router", "services"):
        for path in (ROOT / folder).rglob("*.py"):
            for name in types_in(path):
                places[name].add(str(path.relative_to(ROOT)))
    assert {"Router", "Json"} <= places.keys()
    assert {name: paths for name, paths in places.items() if len(paths) > 1 and name[0] != "_"} == {}
