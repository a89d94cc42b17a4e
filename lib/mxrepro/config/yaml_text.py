"""YAML read as plain text, lists and mappings.

YAML's own typing takes `1e-3` for text, `2007_2` for a number and a class named `no` for
false. Each setting knows its type, so scalars stay text until it converts them.
"""

from typing import Any

import yaml

from mxrepro.errors import ConfigError

MAX_DEPTH = 8
MAX_VALUES = 100_000
MAX_CHARACTERS = 2_000_000
MAX_KEY_LENGTH = 200


class _Converter:
    """Turns YAML nodes into plain values. An alias counts towards the limits at each use."""

    def __init__(self, source: object) -> None:
        self.source = source
        self.values = 0
        self.characters = 0

    def past_the_limit(self) -> ConfigError:
        return ConfigError(
            f"{self.source}: past the limit of {MAX_DEPTH} levels, {MAX_VALUES:,} values or "
            f"{MAX_CHARACTERS:,} characters, counting each alias in full; shorten it"
        )

    def convert(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if isinstance(node, yaml.ScalarNode):
            self.characters += len(node.value)
        if depth > MAX_DEPTH or self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            raise self.past_the_limit()
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        """A mapping's own keys win over those that `<<` merges, and earlier merges over later."""
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            where = f"{self.source}, line {key_node.start_mark.line + 1}"
            key = str(self.convert(key_node, depth + 1))
            value = self.convert(value_node, depth + 1)
            if len(key) > MAX_KEY_LENGTH:
                raise ConfigError(
                    f"{where}: a key is past the limit of {MAX_KEY_LENGTH} characters"
                )
            if key_node.tag.endswith(":merge"):
                for parent in value if isinstance(value, list) else [value]:
                    if not isinstance(parent, dict):
                        raise ConfigError(f"{where}: << is {parent!r:.80}; give a mapping's alias")
                    for name, inherited in parent.items():
                        merged.setdefault(name, inherited)
            elif own.get(key, value) != value:
                raise ConfigError(f"{where}: {key} is given twice, with two values; keep one")
            else:
                own[key] = value
        return merged | own


def parse_yaml(content: bytes | str, source: object) -> Any:
    """Return the document in `content`. An empty value is None; tags have no effect."""
    converter = _Converter(source)
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except RecursionError as cause:
        raise converter.past_the_limit() from cause
    except yaml.MarkedYAMLError as cause:
        line = cause.problem_mark.line + 1 if cause.problem_mark else 1
        fix = "indent with spaces" if "\\t" in str(cause.problem) else "correct the YAML"
        raise ConfigError(f"{source}, line {line}: {cause.problem}; {fix}") from cause
    except yaml.YAMLError as cause:
        raise ConfigError(f"{source}: not UTF-8 text; save it as UTF-8") from cause
    return None if root is None else converter.convert(root, 0)
