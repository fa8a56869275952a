"""Run a chat template as `transformers` does, in Jinja's sandbox, with limits on its work."""

import json
from collections.abc import Iterable, Mapping, Sized
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, NamedTuple, NoReturn

from jinja2 import TemplateError, Undefined, meta, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from bpe_spark.chat.errors import undecided

Span = tuple[int, int]
_LEAST_STEPS, _STEPS_A_MESSAGE = 1_000_000, 10_000  # turns of loops, and calls
_MOST_BITS = 1 << 12  # of a number
_LOOP_NUMBERS = ("index", "index0", "first", "last")
_DICT_ATTRIBUTES = frozenset(dir(dict))
_PARSING_METHODS = {"split", "rsplit", "partition", "rpartition", "replace", "find", "rfind"}
_PARSING_METHODS |= {"startswith", "endswith", "removeprefix", "removesuffix", "index", "count"}


class Rendering(NamedTuple):
    """A template's output."""

    text: str
    generated: list[Span]  # the ranges that its `{% generation %}` blocks wrote


class _GenerationTag(Extension):
    """The `{% generation %}` tag, which records where its block lands in the output."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("generate"), [], [], body).set_lineno(line)

    def generate(self, caller: Any) -> str:
        sandbox: Any = self.environment
        text: str = caller()
        sandbox.blocks.append((sandbox.written, text))
        return text


class _Undefined(Undefined):
    """An undefined value. It refuses to print a missing token, which would move a turn's end."""

    def __str__(self) -> str:
        self._require_no_token()
        return ""

    def __add__(self, other: object) -> NoReturn:
        self._require_no_token()
        self._fail_with_undefined_error()

    __radd__ = __add__

    def _require_no_token(self) -> None:
        if (name := str(self._undefined_name)).endswith("_token"):
            raise undecided(
                "the chat template prints {}, which the tokenizer's files do not name. Give it "
                "with {template_variables} {}=TOKEN",
                name,
                name,
            )


class _Namespace(Namespace):
    """Jinja's namespace without names that start with `_`, as Python would call `__html__`."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise TemplateError(f"it is unsafe to store {name!r} in a namespace")
        super().__setitem__(name, value)


class _Dict:
    """Stands in for `dict`, so that a template can make dicts without reaching the type."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)

    def fromkeys(self, *args: Any) -> dict[Any, Any]:
        return dict.fromkeys(*args)


class Sandbox(ImmutableSandboxedEnvironment):
    """One compiled template, for use by one thread.

    Rendering raises TemplateError, or any other exception that the template causes.
    """

    intercepted_binops = frozenset(["*", "**"])

    def __init__(self, source: str, now: datetime, most_characters: int) -> None:
        extensions: list[Any] = [_GenerationTag, "jinja2.ext.loopcontrols"]
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=extensions,
            optimized=False,
            undefined=_Undefined,
        )
        del self.filters["random"], self.globals["lipsum"]  # a rerun must give the same text
        self.globals |= {"dict": _Dict(), "namespace": _Namespace}
        self.filters |= {"tojson": _to_json, "_steps": self._steps, "_bounded": self._bounded}
        self.globals |= {"raise_exception": _raise, "strftime_now": lambda form: now.strftime(form)}
        self.blocks: list[tuple[int, str]] = []
        self.written = self._steps_left = 0
        self._most, self._safe = most_characters, dict[tuple[type, str], bool]()
        tree = self.parse(source)
        self.has_generation_tags = any(True for _ in tree.find_all(nodes.ExtensionAttribute))
        self.markers = _markers(tree)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = _filtered(loop.iter, "_steps")
        for assignment in list(tree.find_all(nodes.Assign)):
            assignment.node = _filtered(assignment.node, "_bounded")
        tree.set_environment(self)
        self.variables = meta.find_undeclared_variables(tree)
        self._template = self.from_string(tree)
        self._template.globals = dict(self.globals)  # a chain of maps is slow to copy

    def render(self, variables: Mapping[str, Any]) -> Rendering:
        self._steps_left = _LEAST_STEPS + _STEPS_A_MESSAGE * len(variables["messages"])
        self.blocks, self.written, parts = [], 0, []
        for part in self._template.root_render_func(self._template.new_context(dict(variables))):
            parts.append(part)
            self.written += len(part)
            if self.written > self._most:
                self._refuse_size()
        text = "".join(parts)
        if not all(text.startswith(block, start) for start, block in self.blocks):
            raise TemplateError("a generation block does not go straight to the output")
        return Rendering(text, [(start, start + len(block)) for start, block in self.blocks])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up the common attributes directly. Jinja's way for `message.role` is slow."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES and attribute in obj:
            return obj[attribute]
        if type(obj) is LoopContext and attribute in _LOOP_NUMBERS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Cache Jinja's verdict, which is slow and depends only on the type and the name."""
        if (key := (type(obj), attr)) not in self._safe:
            self._safe[key] = super().is_safe_attribute(obj, attr, value)
        return self._safe[key]

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._spend(1)
        if type(function) is BuiltinMethodType and type(function.__self__) is str and not kwargs:
            return self._bounded(function(*args))  # the sandbox has wrapped any that is unsafe
        return self._bounded(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        """Refuse a `*` or a `**` whose result would be too large, before it is computed."""
        if isinstance(left, Sized) or isinstance(right, Sized):
            is_large = (
                len(left) * right if isinstance(left, Sized) else left * len(right)
            ) > self._most
        else:
            times = abs(right) if operator == "**" else 1
            is_large = int(left).bit_length() * times > _MOST_BITS
        if is_large:
            self._refuse_size()
        return super().call_binop(context, operator, left, right)

    def _steps(self, items: Iterable[Any]) -> Iterable[Any]:
        """Charge a step for each item that a loop will visit."""
        items = items if isinstance(items, Sized) else list(items)
        self._spend(len(items))
        return items

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise TemplateError("it runs for too long")

    def _bounded(self, value: Any) -> Any:
        if type(value) in (str, list) and len(value) > self._most:
            self._refuse_size()
        return value

    def _refuse_size(self) -> NoReturn:
        raise TemplateError(f"it makes over {self._most:,} characters, the limit on a document")


def _filtered(expression: Any, name: str) -> nodes.Filter:
    """Wrap an expression of the template's tree in a filter."""
    return nodes.Filter(expression, name, [], [], None, None, lineno=expression.lineno)


def _markers(tree: nodes.Template) -> set[str]:
    """Find the strings that a template looks for in a message, such as `</think>`."""
    constants = {
        node.target.name: node.node
        for node in tree.find_all(nodes.Assign)
        if isinstance(node.target, nodes.Name) and isinstance(node.node, nodes.Const)
    }
    sought: list[Any] = [
        node.args[0] for node in tree.find_all(nodes.Filter) if node.name == "replace"
    ]
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in _PARSING_METHODS:
            sought += call.args[:1]
    for test in tree.find_all(nodes.Compare):
        sought += [test.expr] if test.ops[0].op in ("in", "notin") else [test.ops[0].expr]
    values = (constants.get(node.name) if isinstance(node, nodes.Name) else node for node in sought)
    texts = (str(node.value).strip() for node in values if isinstance(node, nodes.Const))
    return {text for text in texts if len(text) > 2 and not text.replace("_", "").isalnum()}


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """The `tojson` filter of `transformers`. Jinja's would escape HTML and sort the keys."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)
