"""Imports run one way, and only `_scrapy` touches what Scrapy does not promise."""

import ast
import re
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import scrapy_robots_rfc

PACKAGE = Path(scrapy_robots_rfc.__file__).parent
# Each may import those before it.
LAYERS = [
    "_rfc",
    "_optouts",
    "_core",
    "_backoff",
    "_lint",
    "_clock",
    "_stores",
    "_pacing",
    "_scrapy",
    "_stacks",
    "_fetch",
    "_admission",
    "_usage",
    "_reporting",
    "_crawl",
    "_fleet",
    "_cli",
]
SOURCES = {
    path.relative_to(PACKAGE).with_suffix("").parts: path.read_text("utf-8")
    for path in [*PACKAGE.glob("_*/**/*.py"), *PACKAGE.glob("_[a-z]*.py")]
}


@cache
def nodes(module):
    return list(ast.walk(ast.parse(SOURCES[module])))


def imports(module):
    """Yield what a module imports, wherever the statement stands: ours as tuples."""
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.ImportFrom):
            base = (*module[: -node.level], *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                yield (*base, alias.name) if (*base, alias.name) in SOURCES else base


def our_imports():
    return {one: {name for name in imports(one) if isinstance(name, tuple)} for one in SOURCES}


def layer_of(module):
    return module[0]


def test_no_layer_imports_a_later_one():
    assert set(map(layer_of, SOURCES)) == set(LAYERS)
    # The package's own top, with the public names, counts as the last layer.
    pairs = [(one, other or ("_cli",)) for one, others in our_imports().items() for other in others]
    assert [(a, b) for a, b in pairs if LAYERS.index(layer_of(a)) < LAYERS.index(layer_of(b))] == []


def test_no_cycle_hides_in_a_late_import():
    assert len(list(TopologicalSorter(our_imports()).static_order())) >= len(SOURCES)


@pytest.mark.parametrize(
    ("layers", "banned"),
    [
        (
            LAYERS[: LAYERS.index("_clock")],
            {"asyncio", "os", "socket", "sqlite3", "threading", "time", "twisted"},
        ),
        (LAYERS[: LAYERS.index("_scrapy")], {"scrapy"}),
        (["_pacing", "_fetch", "_admission"], {"asyncio", "time"}),
    ],
    ids=["decisions_are_pure", "no_scrapy", "one_clock"],
)
def test_what_the_lower_layers_leave_alone(layers, banned):
    modules = [module for module in SOURCES if layer_of(module) in layers]
    assert [(one, name) for one in modules for name in imports(one) if name in banned] == []


def test_one_package_holds_every_private_use_of_scrapy():
    private = re.compile(
        r"engine\._|\.downloader\.[a-z_]|pqueues|_auth_proxy|scrapy\.core|pydispatch"
        r"|from scrapy\S* import .*\b_[a-z]"
        r'|meta(\.\w+\(|\[)"_(?!robotstxt_rfc|splash_|rotating_)|"cached_response"'
    )
    users = {module for module, text in SOURCES.items() if private.search(text)}
    assert {module[0] for module in users} == {"_scrapy"}, users


def test_nothing_reaches_through_the_parts_or_keeps_them():
    reach = re.compile(r"\bparts\.\w+\.\w+\b(?<!\.attach)(?<!\.wrap)|self\._?parts\b")
    users = [module for module in SOURCES if layer_of(module) in ("_crawl", "_fleet", "_cli")]
    assert [module for module in users if reach.search(SOURCES[module])] == []


@pytest.mark.parametrize(("field", "owner"), [("state", "admission"), ("ruling", "verdicts")])
def test_one_file_changes_each_part_of_a_trip(field, owner):
    writers = {
        module
        for module in SOURCES
        for node in nodes(module)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and node.attr == field
        and (ast.unparse(node.value) != "self" or module == ("_admission", "trips"))
    }
    assert writers == {("_admission", owner)}


def test_one_folder_names_every_browser_api_and_proxy_vendor():
    vendor = re.compile(
        r"playwright|zyte|splash|poet|impersonate|rotating.prox|crawlera|oxylabs|luminati|x-brd",
        re.IGNORECASE,
    )
    users = {module for module, text in SOURCES.items() if vendor.search(text)}
    assert {module[0] for module in users} == {"_stacks"}, users


def test_nothing_imports_a_stack_or_a_package_that_only_scrapy_declares():
    names = {name for module in SOURCES for name in imports(module) if isinstance(name, str)}
    assert "scrapy" in names
    optional = re.compile(r"scrapy_(?!redis).*|playwright|zyte_api|curl_cffi|pydispatch")
    assert set(filter(optional.fullmatch, names)) == set()


def test_each_assignment_stands_on_a_line_of_its_own():
    found = [
        (module, node.lineno)
        for module in SOURCES
        for node in nodes(module)
        if isinstance(node, ast.Assign)
        and isinstance(node.targets[0], ast.Tuple)
        and isinstance(node.value, ast.Tuple)
    ]
    assert found == []


def test_no_two_classes_share_a_name():
    names = Counter(re.findall(r"^class _?(\w+)", "\n".join(SOURCES.values()), re.MULTILINE))
    assert [name for name, times in names.items() if times > 1] == []
