"""Telling from its code that a downloader middleware does not download pages itself.

To find that out by showing it a page could cost a download that has no verdict. A middleware that
fetches pages has to return them, so it is harmless if all that it can return is None or a request.
Whatever we cannot follow counts as a page. We also look for a page's URL that is handed to a
well-known HTTP client, as by a middleware that saves a file and then ignores its request.
"""

from __future__ import annotations

import ast
import asyncio
import builtins
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any

from scrapy import Request
from twisted.internet.defer import Deferred, inlineCallbacks, succeed
from twisted.internet.task import deferLater

_DEEPEST_CALL = 6
_OURS_AND_SCRAPYS = ("scrapy.", "scrapy_robots_rfc.")
_CLIENTS = (
    *("aiohttp.", "cfscrape.", "cloudscraper.", "curl_cffi.", "httpx.", "playwright."),
    *("requests.", "selenium.", "subprocess.", "treq.", "urllib.request.", "urllib3."),
)
_CLIENTS_HELPERS = ("requests.cookies.", "requests.utils.", "urllib3.util.")  # these send nothing
_FUNCTIONS = ast.FunctionDef, ast.AsyncFunctionDef


class _Sign(Enum):
    """What we know of a value that exists only while the code runs."""

    NONE = auto()
    REQUEST = auto()
    URL = auto()  # a request's
    UNKNOWN = auto()


_Values = list[Any]  # all that an expression may be: signs, and objects that exist already
_Definition = ast.FunctionDef | ast.AsyncFunctionDef


def may_fetch_pages(process_request: Callable[..., Any]) -> bool:
    """Return False only if the code shows that to call it with a page downloads nothing."""
    if _module_of(process_request).startswith(_OURS_AND_SCRAPYS):
        return False
    call = _Invocation.of(process_request, [[_Sign.REQUEST]], {}, 0)
    if call is None or call.uses_a_client():
        return True
    return not all(one is _Sign.NONE or one is _Sign.REQUEST for one in call.results())


class _Invocation:
    """A function's code, with what is known of its arguments in one call. Nothing is run."""

    def __init__(
        self,
        function: FunctionType,
        code: _Definition,
        given: dict[str, _Values],
        depth: int,
        is_inline: bool,
    ) -> None:
        """`is_inline` says that `inlineCallbacks` runs the function as a coroutine."""
        self._is_inline = is_inline
        self._function = function
        self._code = code
        self._given = given
        self._depth = depth
        self._known: dict[ast.AST, _Values] = {}
        sources = {
            target: node.value
            for node in ast.walk(code)
            if isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr))
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        }
        for node in ast.walk(code):
            if isinstance(node, ast.For):  # its variable is each member in turn
                sources[node.target] = ast.Starred(node.iter)
        self._assigned: dict[str, list[ast.AST | None]] = defaultdict(list)
        for node in ast.walk(code):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                match source := sources.get(node):
                    case ast.Call(func=ast.Attribute(ast.Name(name), "copy" | "replace")) if (
                        name == node.id
                    ):
                        pass  # `request = request.copy()` leaves it what it was
                    case _:
                        self._assigned[node.id].append(source)

    @classmethod
    def of(
        cls, callee: object, placed: Sequence[_Values], named: Mapping[str, _Values], depth: int
    ) -> _Invocation | None:
        if isinstance(callee, MethodType):
            return cls.of(callee.__func__, [[callee.__self__], *placed], named, depth)
        if not isinstance(callee, FunctionType) or depth > _DEEPEST_CALL:
            return None
        is_inline = callee.__code__ in inlineCallbacks.__code__.co_consts
        if is_inline:
            callee = vars(callee)["__wrapped__"]
        if not isinstance(callee, FunctionType) or not (code := _definition_of(callee.__code__)):
            return None
        names = [one.arg for one in (*code.args.posonlyargs, *code.args.args)]
        given = {**dict(zip(names, placed, strict=False)), **named}
        if code.args.vararg:  # as in a decorator, which passes them on
            given[f"*{code.args.vararg.arg}"] = list(placed[len(names) :])
        return cls(callee, code, given, depth, is_inline)

    def results(self) -> _Values:
        is_generator = inspect.isgeneratorfunction(self._function)
        # `returnValue` gives its result through an exception.
        if is_generator and (not self._is_inline or "returnValue" in ast.unparse(self._code)):
            return [_Sign.UNKNOWN]
        returned = [node.value for node in _returns_in(self._code) if node.value]
        return [_Sign.NONE, *(value for node in returned for value in self._values(node))]

    def uses_a_client(self) -> bool:
        for node in ast.walk(self._code):
            if not isinstance(node, ast.Call):
                continue
            placed, named = self._arguments(node)
            passed = [value for values in (*placed, *named.values()) for value in values]
            if not any(one is _Sign.URL or one is _Sign.REQUEST for one in passed):
                continue
            # A client may also be an argument, as of `asyncio.to_thread`.
            for callee in filter(callable, [*self._values(node.func), *passed]):
                module = _module_of(callee)
                if module.startswith(_CLIENTS_HELPERS):
                    continue
                if module.startswith(_CLIENTS):
                    return True
                is_library = module.partition(".")[0] in sys.stdlib_module_names
                if not (is_library or module.startswith(_OURS_AND_SCRAPYS)):
                    call = self.of(callee, placed, named, self._depth + 1)
                    if call and call.uses_a_client():
                        return True
        return False

    def _arguments(self, call: ast.Call) -> tuple[list[_Values], dict[str, _Values]]:
        placed: list[_Values] = []
        for node in call.args:
            if not isinstance(node, ast.Starred):
                placed.append(self._values(node))
            elif (passed_on := self._given.get(ast.unparse(node))) is not None:
                placed += passed_on
            else:  # the places of all later arguments are unknown
                break
        return placed, {one.arg: self._values(one.value) for one in call.keywords if one.arg}

    def _values(self, node: ast.AST | None) -> _Values:
        if node is None:
            return [_Sign.UNKNOWN]
        if node not in self._known:
            self._known[node] = [_Sign.UNKNOWN]  # for an expression that leads back to itself
            self._known[node] = list({id(one): one for one in self._evaluate(node)}.values())
        return self._known[node]

    def _evaluate(self, node: ast.AST) -> _Values:
        match node:
            case ast.Constant(value=None):
                return [_Sign.NONE]
            case ast.Name(id=name):
                return self._named(name)
            case ast.Attribute(value=owner, attr=name):
                return [_attribute(one, name) for one in self._values(owner)]
            case ast.Await(value=value) | ast.NamedExpr(value=value):
                return self._values(value)
            case ast.IfExp(body=one, orelse=other):
                return [*self._values(one), *self._values(other)]
            case ast.BoolOp(values=choices):
                return [value for choice in choices for value in self._values(choice)]
            case ast.List(elts=parts):  # such as a command line
                return [_Sign.UNKNOWN, *(value for part in parts for value in self._values(part))]
            case ast.Starred(value=owner):
                return [member for one in self._values(owner) for member in _members(one)]
            case ast.Call(func=callee):
                return [value for one in self._values(callee) for value in self._call(one, node)]
        return [_Sign.UNKNOWN]

    def _named(self, name: str) -> _Values:
        function = self._function
        code = function.__code__
        assigned = [value for node in self._assigned[name] for value in self._values(node)]
        if name in code.co_varnames or name in code.co_cellvars:
            is_parameter = any(
                isinstance(one, ast.arg) and one.arg == name for one in ast.walk(self._code.args)
            )
            is_unknown = is_parameter or not self._assigned[name]
            return [*self._given.get(name, [_Sign.UNKNOWN] if is_unknown else []), *assigned]
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if name in cells:
            try:
                return [cells[name].cell_contents, *assigned]
            except ValueError:  # it has no value yet
                return [_Sign.UNKNOWN]
        return [function.__globals__.get(name, getattr(builtins, name, _Sign.UNKNOWN)), *assigned]

    def _call(self, callee: object, node: ast.Call) -> _Values:
        if isinstance(callee, type) and issubclass(callee, Request):
            return [_Sign.REQUEST]
        if callee is super and self._code.args.args:
            kind = self._values(node.args[0]) if node.args else self._named("__class__")
            instance = self._named(self._code.args.args[0].arg)
            if kind and isinstance(kind[0], type) and isinstance(instance[0], kind[0]):
                return [super(kind[0], instance[0])]
        if callee is deferLater:  # a wait, which ends with None or with its function's result
            match [*node.args[2:3], *(one.value for one in node.keywords if one.arg == "callable")]:
                case []:
                    return [_Sign.NONE]
                case [ast.Lambda(body=result)]:
                    return self._values(result)
        if _module_of(callee).startswith(_CLIENTS_HELPERS):  # the URL may be on its way to a client
            return [_Sign.UNKNOWN, *(one for part in node.args for one in self._values(part))]
        if callee is asyncio.sleep and len(node.args) + len(node.keywords) == 1:
            return [_Sign.NONE]
        if callee is succeed and node.args:
            return self._values(node.args[0])
        if callee is Deferred:
            return self._fired_with(node)
        if isinstance(callee, MethodType) and _is_stock_step(callee):
            return [_Sign.NONE]
        call = self.of(callee, *self._arguments(node), self._depth + 1)
        return call.results() if call else [_Sign.UNKNOWN]

    def _fired_with(self, deferred: ast.Call) -> _Values:
        """Follow a new Deferred that is only returned, and fired by `callLater` with a value."""
        names: list[str] = []
        for node in ast.walk(self._code):
            match node:
                case ast.Assign([ast.Name(name)], value) if value is deferred:
                    names.append(name)
        uses: set[ast.AST | None] = {
            one for one in ast.walk(self._code) if isinstance(one, ast.Name) and one.id in names
        }
        values: _Values = []
        for node in ast.walk(self._code):
            match node:
                case ast.Return(use) | ast.Assign([use]):
                    uses.discard(use)
                case ast.Call(
                    ast.Attribute(_, "callLater"), [_, ast.Attribute(use, "callback"), result]
                ) if use in uses:
                    uses.discard(use)
                    values += self._values(result)
        return values if values and not uses else [_Sign.UNKNOWN]


def _attribute(owner: Any, name: str) -> Any:
    """Look an attribute up without running a property, which might start a browser."""
    if owner is _Sign.REQUEST:
        return {"url": _Sign.URL, "replace": Request, "copy": Request}.get(name, _Sign.UNKNOWN)
    if isinstance(owner, _Sign):
        return _Sign.UNKNOWN
    if isinstance(owner, super):
        parent: Any = owner
        kinds = parent.__self_class__.__mro__
        later = kinds[kinds.index(parent.__thisclass__) + 1 :]
        found = next((vars(kind)[name] for kind in later if name in vars(kind)), _Sign.UNKNOWN)
        owner = parent.__self__
    else:
        found = inspect.getattr_static(owner, name, _Sign.UNKNOWN)
        if not isinstance(owner, type) and name in getattr(owner, "__dict__", ()):
            return found
    if not isinstance(found, (FunctionType, classmethod, staticmethod)):
        return found
    return found.__get__(None, owner) if isinstance(owner, type) else found.__get__(owner)


def _members(collection: object) -> _Values:
    """An empty collection may be filled before the loop over it."""
    is_known = isinstance(collection, (list, tuple, set, frozenset)) and collection
    return list(is_known) if is_known else [_Sign.UNKNOWN]


def _is_stock_step(method: MethodType) -> bool:
    is_step = getattr(method, "__name__", None) == "process_request"
    return is_step and _module_of(method).startswith(_OURS_AND_SCRAPYS)


def _module_of(callee: object) -> str:
    return f"{getattr(callee, '__module__', '')}."


def _returns_in(parent: ast.AST) -> Iterator[ast.Return]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, _FUNCTIONS):
            yield from _returns_in(node)


@lru_cache(maxsize=256)
def _definition_of(code: CodeType) -> _Definition | None:
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):
        return None
    found = (node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS))
    return next((node for node in found if node.name == code.co_name), None)
