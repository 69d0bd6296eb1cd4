"""The grammar of filters, and errors that point at the place."""

from functools import cache, lru_cache

lazy from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from perdure.api.errors import InvalidArgument
from perdure.core import limits, literals

GRAMMAR = r"""
start: [either] [group_by] [order_by]
group_by: _GROUP_BY name (_COMMA name)*
order_by: _ORDER_BY key (_COMMA key)*
key: name [ASC | DESC]

?either: both (_OR both)*
?both: negation (_AND negation)*
?negation: NOT negation | _OPEN either _CLOSE | test
?test: name OPERATOR value                               -> compare
     | name [NOT] _IN _OPEN value (_COMMA value)* _CLOSE -> among
     | name [NOT] _BETWEEN value _AND value              -> between
     | name [NOT] _STARTS_WITH value                     -> starts_with
     | name _IS [NOT] _NULL                              -> is_null
?name: NAME | QUOTED_NAME
// A name is no value, but is let through so that the error can ask for quotes.
?value: STRING | NUMBER | TRUE | FALSE | NAME

_GROUP_BY.2: /group\s+by\b/i
_ORDER_BY.2: /order\s+by\b/i
_AND: "and"i
_OR: "or"i
NOT: "not"i
_IN: "in"i
_IS: "is"i
_NULL: "null"i
_BETWEEN: "between"i
_STARTS_WITH: "starts_with"i
ASC: "asc"i
DESC: "desc"i
TRUE: "true"i
FALSE: "false"i
_OPEN: "("
_CLOSE: ")"
_COMMA: ","
OPERATOR: /<=|>=|<>|!=|==?|<|>/
NAME: /[^\W\d][\w.-]*/i
QUOTED_NAME: /`[^`]+`/
NUMBER: /[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?/i
STRING: /'(?:[^'\\]|\\.|'')*'/s | /"(?:[^"\\]|\\.|"")*"/s | CURLY
// As chat programs and word processors rewrite quotes. Text in these has no escapes.
CURLY: /[\u2018\u201a][^\u2018\u2019]*[\u2018\u2019]/
     | /[\u201c\u201e][^\u201c\u201d]*[\u201c\u201d]/
%ignore /\s+/
"""
_SHOWN = {
    "OPERATOR": "a comparison such as =",
    "NAME": "an attribute's name",
    "QUOTED_NAME": "an attribute's name",
    "_OPEN": "(",
    "_CLOSE": ")",
    "_COMMA": "a comma",
    "_GROUP_BY": "GROUP BY",
    "_ORDER_BY": "ORDER BY",
    "$END": "the end",
}
_HINTS = {
    "LIKE": "; use STARTS_WITH in place of LIKE",
    "LIMIT": "; set the page size in place of LIMIT",
    "NULL": "; test for a missing value with IS NULL",
    "WHERE": "; leave out WHERE",
}


@lru_cache(maxsize=32)
def read(text: str) -> Tree[Token]:
    """The syntax tree, which callers share and so must not change."""
    if len(text) > limits.FILTER_CHARACTERS:
        raise InvalidArgument(
            f"the filter is {len(text)} characters long; the limit is {limits.FILTER_CHARACTERS}"
        )
    try:
        return _parser().parse(text)
    except UnexpectedCharacters as error:
        problem = f"unexpected {error.char!r}"
        if error.char in "'\"`":
            problem = "this quote is never closed"
        elif not error.char.isascii():
            problem += "; put text between plain ' or \" quotes"
        raise fault(text, error.pos_in_stream or 0, problem) from None
    except UnexpectedToken as error:
        token = error.token
        expected = _describe(error.accepts or error.expected)
        if token.type == "$END":
            raise fault(text, len(text.rstrip()), f"expected {expected}") from None
        hint = _HINTS.get(token.upper()) or _HINTS.get(text.split()[0].upper(), "")
        raise fault(text, token.start_pos or 0, f"expected {expected}{hint}") from None


def fault(text: str, position: int, problem: str) -> InvalidArgument:
    """An error on one line, as logs and terminals re-wrap anything else."""
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    place = f"line {line}, column {column}" if "\n" in text.strip() else f"column {column}"
    rest = literals.excerpt(" ".join(text[position:].split()))
    near = f"near {rest!r}" if rest else "where it ends"
    return InvalidArgument(f"invalid filter at {place}, {near}: {problem}")


def _describe(terminals: set[str]) -> str:
    if "STRING" in terminals:
        return "a value"
    *others, last = sorted({_SHOWN.get(name, name.lstrip("_")) for name in terminals})
    return f"{', '.join(others)} or {last}" if others else last


@cache
def _parser() -> Lark:
    # The default lexer would read "ANDROID" as AND wherever no name can stand.
    return Lark(GRAMMAR, parser="lalr", lexer="basic")
