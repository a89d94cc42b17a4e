"""YAML read as plain text, lists and mappings.

YAML's own typing takes `1e-3` for text, `2007_2` for a number and a class named `no` for
false. Each setting knows its type, so scalars stay text until it converts them.
"""

from typing import Any

import yaml

from mxrepro.errors import ConfigError

MAX_DEPTH = 8
MAX_VALUES = 100_000


def parse_yaml(content: bytes | str, source: object) -> Any:
    """Return the document in `content`. An empty value is None; tags have no effect."""
    budget = iter(range(MAX_VALUES))
    too_much = f"{source}: past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values"

    def plain(node: yaml.Node, depth: int) -> Any:
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise ConfigError(too_much)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        mapping = {}
        for key_node, value in node.value:
            key = str(plain(key_node, depth + 1))
            if key in mapping:
                line = key_node.start_mark.line + 1
                raise ConfigError(f"{source}, line {line}: {key} is given twice; keep one")
            mapping[key] = plain(value, depth + 1)
        return mapping

    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except RecursionError as cause:
        raise ConfigError(too_much) from cause
    except yaml.MarkedYAMLError as cause:
        line = cause.problem_mark.line + 1 if cause.problem_mark else 1
        fix = "indent with spaces" if "\\t" in str(cause.problem) else "correct the YAML"
        raise ConfigError(f"{source}, line {line}: {cause.problem}; {fix}") from cause
    except yaml.YAMLError as cause:
        raise ConfigError(f"{source}: not UTF-8 text; save it as UTF-8") from cause
    return None if root is None else plain(root, 0)
