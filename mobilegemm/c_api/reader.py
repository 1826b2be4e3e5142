"""Reading a section of the public header with pycparser."""

import re
from typing import Any

from pycparser import CParser, c_ast  # type: ignore[import-untyped]

from mobilegemm.c_api.declarations import Api, Function, Member, Variable

_COMMENT_OR_DIRECTIVE = re.compile(r"/\*.*?\*/|^#(?:\\\n|[^\n])*", re.S | re.M)
_TYPE_OR_FUNCTION = re.compile(r"\b(?:u?int\w+_t|size_t|ptrdiff_t|mg_\w+)\b")
_FUNCTION = re.compile(r"(\w+)\(")
_COMMENT_AFTER_MEMBER = re.compile(r"[^,/}]*,? */\* (.*?) \*/", re.S)


def _as_plain_c(section: str) -> str:
    """What a preprocessor would leave, with everything at the offset that it has in `section`."""
    code = _COMMENT_OR_DIRECTIVE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), section)
    return code.replace("MG_API ", "extern ")


def _spelling(node: Any) -> str:
    """A type, such as "const float *" or "void *const *"."""
    if isinstance(node, c_ast.PtrDecl):
        pointee = _spelling(node.type)
        return pointee + ("*" if pointee.endswith("*") else " *") + " ".join(node.quals)
    return " ".join([*node.quals, *node.type.names])


def _variables(declarations: list[Any]) -> tuple[Variable, ...]:
    """The `void` of an empty parameter list has no name."""
    return tuple(Variable(_spelling(x.type), x.name) for x in declarations if x.name)


def _integer(node: Any) -> int:
    return -_integer(node.expr) if isinstance(node, c_ast.UnaryOp) else int(node.value, 0)


def read_api(section: str) -> Api:
    code = _as_plain_c(section)
    # C can't be parsed without knowing which names are types, and some come from other sections.
    types = set(_TYPE_OR_FUNCTION.findall(code)) - set(_FUNCTION.findall(code))
    known = "".join(f"typedef int {name};" for name in sorted(types))
    line_starts = [0, *(match.end() for match in re.finditer("\n", code))]

    def offset(node: Any) -> int:
        return int(line_starts[node.coord.line - 1] + node.coord.column - 1)

    def end_of_statement(semicolon: int) -> int:
        """The start of the next line, so that a comment on the same line stays with it."""
        return 0 if semicolon < 0 else code.find("\n", semicolon) + 1 or len(code)

    def member(node: Any) -> Member:
        comment = _COMMENT_AFTER_MEMBER.match(section, offset(node))
        return Member(node.name, _integer(node.value), comment[1] if comment else "")

    api = Api({}, {}, {})
    for node in CParser().parse(f"{known}\n#line 1\n{code}").ext:
        if isinstance(node, c_ast.Decl) and "extern" in node.storage:
            ends = (code.rfind(";", 0, offset(node)), code.index(";", offset(node)))
            api.functions[node.name] = Function(
                _spelling(node.type.type),
                _variables(node.type.args.params),
                range(*map(end_of_statement, ends)),
            )
        elif isinstance(node, c_ast.Typedef):
            defined = node.type.type
            if isinstance(defined, c_ast.Struct) and defined.decls:
                api.structs[node.name] = _variables(defined.decls)
            elif isinstance(defined, c_ast.Enum):
                api.enums[node.name] = tuple(map(member, defined.values.enumerators))
    return api
