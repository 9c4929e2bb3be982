"""Reads the config's YAML, with `${NAME}` taken from the environment. No error quotes the file."""

import math
import os
import re
from pathlib import Path
from typing import Any

import yaml

from thinghistory.core.errors import InvalidValueError
from thinghistory.plugins.redaction import SECRET_KEY

_VARIABLE = re.compile(r"(\$?)\$\{(\w+)\}")
_TEXT = "tag:yaml.org,2002:str"
_PLAIN = {"tag:yaml.org,2002:int": r"0|-?[1-9][0-9]{0,17}", "tag:yaml.org,2002:bool": "true|false"}
_OTHER_BASE = re.compile(r"[-+]?0.+")  # of a whole number: YAML reads 022 as 18
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_COMPARISONS = ("EQ", "NEQ", "LT", "LTE", "GT", "GTE")


class _Loader(yaml.SafeLoader):
    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Builds a node. If text such as 2024-02-30 only looks like its type, the error names the line."""
        try:
            return super().construct_object(node, deep)
        except ValueError, LookupError, AttributeError, TypeError, OverflowError:
            problem = f"this is no valid {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


def read_yaml(path: Path) -> Any:
    """Reads the file. Variables are substituted after parsing, so that none can change its structure."""
    try:
        loader = _Loader(path.read_bytes())
        root = loader.get_single_node()
        if root is None:
            return None
        _prepare(root, "", set())
        return loader.construct_document(root)
    except OSError as error:
        raise InvalidValueError(f"it cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = re.sub(r"""(['"])(?!<).{3,}\1""", "", error.problem or "").strip()
        raise InvalidValueError(
            f"{place}it is not valid YAML: {cause}. Indent with spaces, and quote text that has * # ! or {{"
        ) from None
    except yaml.YAMLError:
        raise InvalidValueError("it is not UTF-8 text") from None
    except RecursionError:
        raise InvalidValueError("it is nested too deeply") from None


def _prepare(node: yaml.Node, key: str, seen: set[int]) -> None:
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.ScalarNode):
        _substitute(node, key)
        _correct_type(node, key)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _prepare(item, key, seen)
    else:
        names = set()
        for name, value in node.value:
            if str(name.value) in names:
                raise InvalidValueError(f"line {name.start_mark.line + 1}: {name.value} is given twice")
            names.add(str(name.value))
            _prepare(value, key if SECRET_KEY.search(key) else str(name.value), seen)


def _substitute(node: yaml.ScalarNode, key: str) -> None:
    """Substitutes variables.

    Unquoted, a variable may be a number or a flag. A secret, a date and `+10:00` are always text.
    """

    def variable(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            line = node.start_mark.line + 1
            raise InvalidValueError(f"line {line}: {key} needs the environment variable {match[2]}")
        return os.environ[match[2]]

    node.value, replaced = _VARIABLE.subn(variable, node.value)
    if node.tag.endswith(":null"):
        return
    if SECRET_KEY.search(key) or node.tag.endswith(":timestamp") or ":" in node.value:
        node.tag = _TEXT
    elif replaced and not node.style:
        node.tag = next((tag for tag, form in _PLAIN.items() if re.fullmatch(form, node.value)), _TEXT)


def _correct_type(node: yaml.ScalarNode, key: str) -> None:
    """Corrects YAML's guesses in a digest's filter, such as `ON` as true and `1e3` as text."""
    if node.tag.endswith(":int") and _OTHER_BASE.fullmatch(node.value):
        node.tag = _TEXT
    elif key in _COMPARISONS and not node.style:
        if node.tag.endswith(":bool") and node.value.lower() not in ("true", "false"):
            node.tag = _TEXT
        elif node.tag == _TEXT and _NUMBER.fullmatch(node.value) and math.isfinite(float(node.value)):
            node.tag = "tag:yaml.org,2002:" + ("int" if node.value.lstrip("-").isdigit() else "float")
