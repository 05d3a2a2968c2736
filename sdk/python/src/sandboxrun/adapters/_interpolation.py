"""Substitutes variables in a value of a compose file, as the Compose specification describes."""

import re
from collections.abc import Iterator, Mapping

# Limit: How deeply defaults may nest, as in ${A:-${B}}.
MAX_DEPTH = 16

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
TOKEN = re.compile(
    rf"\$\$ | \$(?P<bare>{NAME}) | \$\{{(?P<name>{NAME})(?P<operator>\}}|:?[-+?]) | \$\{{ | [^$}}]+ | .",
    re.VERBOSE | re.DOTALL,
)


def interpolate(text: str, variables: Mapping[str, str]) -> str:
    """Compose reads a variable that is not set as empty. Here it is an error, since a score could depend on it."""
    return _expand(TOKEN.finditer(text), variables, depth=0, is_used=True)


def _expand(tokens: Iterator[re.Match[str]], variables: Mapping[str, str], depth: int, is_used: bool) -> str:
    """Within braces, it reads up to the closing one. A default that is not used may name variables that are not set."""
    if depth > MAX_DEPTH:
        raise ValueError(f"its variables nest more than {MAX_DEPTH} deep")

    parts: list[str] = []
    for token in tokens:
        if token[0] == "}" and depth:
            return "".join(parts)
        if token[0] == "${":
            raise ValueError("it has a malformed ${...}; write $$ for a dollar sign")

        if token["bare"] or token["name"]:
            parts.append(_substitute(token, tokens, variables, depth, is_used))
        else:
            parts.append("$" if token[0] == "$$" else token[0])

    if depth:
        raise ValueError("it has a ${ with no }; write $$ for a dollar sign")
    return "".join(parts)


def _substitute(
    token: re.Match[str], tokens: Iterator[re.Match[str]], variables: Mapping[str, str], depth: int, is_used: bool
) -> str:
    name = token["bare"] or token["name"]
    operator = token["operator"] or "}"
    is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables

    if operator.endswith("+"):
        replacement = _expand(tokens, variables, depth + 1, is_used and is_set)
        return replacement if is_set else ""

    fallback = "" if operator == "}" else _expand(tokens, variables, depth + 1, is_used and not is_set)
    if is_set:
        return variables[name]
    if is_used and not operator.endswith("-"):
        remedy = fallback or f"set it, or give a default as in ${{{name}:-default}}"
        raise ValueError(f"the variable {name} is not set: {remedy!r}")
    return fallback
