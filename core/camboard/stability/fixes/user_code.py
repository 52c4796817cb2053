"""The user's source code, in which a fix finds the line at fault, quotes it, and shows it mended."""

import ast
import contextlib
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from camboard.util.user_code import ModelVariable, place_in_code

Node = TypeVar("Node", bound=ast.AST)
_MAGIC = re.compile(r"^([ \t]*)[%!].*$", re.MULTILINE)  # a notebook's line that is no Python


class UserCode:
    """The text of some files, by their names. There may be none, as for a checkpoint.

    The model is known by a script's `variable`, or by the name of the recipe's `function` that returns it.
    """

    def __init__(
        self,
        sources: Mapping[str, str],
        variable: ModelVariable | None = None,
        function: str | None = None,
        known_fix: str | None = None,
    ) -> None:
        self._sources, self._variable, self._function = sources, variable, function
        self.known_fix = known_fix  # for an example, whose code is camboard's own
        self.has_source = bool(sources)
        self._files: dict[ast.AST, str] = {}
        self._parents: dict[ast.AST, ast.AST] = {}
        for file, source in sources.items():
            with contextlib.suppress(SyntaxError, ValueError):  # It then gets no fixes of its own.
                for node in ast.walk(ast.parse(_MAGIC.sub(r"\1pass", source))):
                    self._files[node] = file
                    self._parents |= dict.fromkeys(ast.iter_child_nodes(node), node)

    # Finding things.

    def nodes(self, kind: type[Node]) -> list[Node]:
        """All the nodes of this kind, in the order in which they stand."""
        files = list(self._sources)
        found: list[Any] = [node for node in self._files if isinstance(node, kind) and hasattr(node, "lineno")]
        return sorted(found, key=lambda node: (files.index(self._files[node]), node.lineno, node.col_offset))

    def calls(self, pattern: str, places: Sequence[str] = ()) -> list[ast.Call]:
        """The calls of functions whose dotted names end in the pattern. With `places`, only those that stand there."""
        found = [call for call in self.nodes(ast.Call) if re.search(rf"(^|\.)({pattern})$", ast.unparse(call.func))]
        return [call for call in found if not places or any(self._covers(call, place) for place in places)]

    def statement_at(self, place: str) -> ast.stmt | None:
        """The innermost statement at a place such as "cam.py:7". Of several, it is the first that uses the model."""
        there = [one for one in self.nodes(ast.stmt) if self._covers(one, place)]
        innermost = [one for one in there if not any(self.parent(other) is one for other in there)]
        names = ((one, name) for one in innermost for name in ast.walk(one) if isinstance(name, ast.Name))
        using = (one for one, name in names if name.id == self.model and isinstance(name.ctx, ast.Load))
        return next(using, next(iter(innermost), None))

    def parent(self, node: ast.AST) -> ast.AST | None:
        """The node that this one is a part of."""
        return self._parents.get(node)

    def around(self, node: ast.AST, kind: type[Node]) -> Node | None:
        """The innermost node of this kind that is this one or contains it."""
        found: ast.AST | None = node
        while found and not isinstance(found, kind):
            found = self.parent(found)
        return found if isinstance(found, kind) else None

    def place(self, node: Any) -> str:
        """Where a node begins, as a user would look for it."""
        return place_in_code(self._files[node], node.lineno)

    def text(self, node: ast.AST) -> str:
        """A node as the user wrote it."""
        return ast.get_source_segment(self._sources[self._files[node]], node) or ""

    def is_imported(self, name: str, near: ast.AST) -> bool:
        """Whether the node's file, or a cell of its notebook, imports this name outside any function."""
        aliases = (one for one in self.nodes(ast.alias) if (one.asname or one.name.partition(".")[0]) == name)
        file = self._files[near].partition(".ipynb")[0]
        scopes = (None, self.around(near, ast.FunctionDef))
        return any(self._files[one].startswith(file) and self.around(one, ast.FunctionDef) in scopes for one in aliases)

    @property
    def returned(self) -> ast.expr | None:
        """The expression for the model in the recipe's last `return`."""
        returns = (one for one in reversed(self.nodes(ast.Return)) if one.value)
        own = (one for one in returns if getattr(self.around(one, ast.FunctionDef), "name", "") == self._function)
        value = next((one.value for one in own), None)
        return value.elts[0] if isinstance(value, ast.Tuple) and value.elts else value

    @property
    def model(self) -> str:
        """What the code calls its model. Where that is not known, it is "model"."""
        if named := self.returned and re.fullmatch(
            r"(\w+)(\.(eval|train|to|cuda|cpu)\(.*\))?", self.text(self.returned)
        ):
            return named[1]
        return self._variable.name if self._variable else "model"

    @property
    def model_line(self) -> ast.stmt | None:
        """The statement that uses or returns the finished model, if that has a name there."""
        if isinstance(returned := self.returned, ast.Name):
            return self.around(returned, ast.stmt)
        return self.statement_at(self._variable.place) if self._variable else None

    # Showing a fix. All but the code to paste is a comment.

    def quoted(self, places: Iterable[str]) -> str:
        """The user's lines at these places, since a notebook's cells can be counted in several ways."""
        lines = {
            place_in_code(file, number): line.strip()
            for file, source in self._sources.items()
            for number, line in enumerate(source.split("\n"), 1)
        }
        return "\n".join(f"# {place} is:\n#     {lines[place]}" for place in places if place in lines)

    def added_above(self, statement: ast.stmt, lines: Sequence[str]) -> str:
        """The fix that puts these lines before a statement."""
        first = self._lines(statement)[statement.lineno - 1]
        indent = first[: statement.col_offset].decode()
        if indent.strip():  # It does not begin its line.
            return self.mended({statement: "; ".join([*lines, self.text(statement)])})
        heading = f"# In {self.place(statement)}, just above this:\n#     {first.decode().strip()}\n# add this:"
        return "\n".join([heading, *(indent + line for line in lines)])

    def mended(self, changes: Mapping[ast.AST, str], first: Sequence[str] = ()) -> str:
        """The fix that gives each node a new text. An empty text takes it out of its list. `first` are imports."""
        by_statement: dict[Any, list[Any]] = {}
        for node in changes:
            by_statement.setdefault(self.around(node, ast.stmt), []).append(node)
        return "\n\n".join(self._mended(one, nodes, changes, first) for one, nodes in by_statement.items())

    def _mended(self, statement: Any, nodes: list[Any], changes: Mapping[ast.AST, str], first: Sequence[str]) -> str:
        last = max(node.end_lineno for node in nodes) if hasattr(statement, "body") else statement.end_lineno
        lines = self._lines(statement)[statement.lineno - 1 : last]
        text = old = b"\n".join(lines)  # A node's columns count bytes.

        def offset(line: int, column: int) -> int:
            return sum(len(one) + 1 for one in lines[: line - statement.lineno]) + column

        for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
            before, after = (
                text[: offset(node.lineno, node.col_offset)],
                text[offset(node.end_lineno, node.end_col_offset) :],
            )
            if not changes[node]:
                after = re.sub(rb"^ *,[ ]*", b"", after)
                before = (
                    before.rstrip(b" ,") if after[:1] in (b")", b"]") and before.rstrip(b" ")[-1:] == b"," else before
                )
            text = before + changes[node].encode() + after
        indent = old[: len(old) - len(old.lstrip())].decode()
        new = [*(indent + line for line in first), *(line for line in text.decode().split("\n") if line.strip())]
        quote = textwrap.indent(textwrap.dedent(old.decode()), "#     ", lambda _: True)
        return "\n".join([f"# In {self.place(statement)}, replace this:", quote, "# with this:", *new])

    def _lines(self, node: ast.AST) -> list[bytes]:
        return self._sources[self._files[node]].encode().split(b"\n")

    def _covers(self, node: Any, place: str) -> bool:
        return any(place_in_code(self._files[node], line) == place for line in range(node.lineno, node.end_lineno + 1))


def replaced_by_several(fixes: Iterable[str]) -> list[str]:
    """The places that several of these fixes replace, so that pasting one would undo another."""
    places = Counter(place for fix in set(fixes) for place in re.findall("# In (.+), replace this:", fix))
    return [place for place, count in places.items() if count > 1]


def keyword(call: ast.Call, *names: str) -> Iterator[ast.keyword]:
    """Those of a call's keyword arguments that have one of these names."""
    return (one for one in call.keywords if one.arg in names)
