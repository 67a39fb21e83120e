"""JSON, JSON Lines and YAML, read by value."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qualification.checkpoints.spans import Malformed
from qualification.io.text import MAX_DEPTH, MIB, json_lines, parse_json

MAX_YAML_BYTES = 2 * MIB


@dataclass(frozen=True)
class Syntax:
    parse: Callable[[str], Any]
    dump: Callable[[Any], str]


def _parse_yaml(text: str) -> Any:
    import yaml

    class Inert(yaml.SafeLoader):
        """Keeps any tag as data. Merges stay references, which are counted later, rather than being copied."""

        def flatten_mapping(self, node: Any) -> None:
            for key, _ in node.value:
                if key.tag.endswith((":merge", ":value")):
                    key.tag = "tag:yaml.org,2002:str"

    def tagged(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return f"{tag} {node.value}"
        build = loader.construct_mapping if isinstance(node, yaml.MappingNode) else loader.construct_sequence
        return {tag: build(node, deep=True)}

    Inert.add_multi_constructor("", tagged)
    if len(text) > MAX_YAML_BYTES:
        raise Malformed(f"YAML longer than the limit of {MAX_YAML_BYTES // MIB} MiB")
    try:
        documents = list(yaml.load_all(text, Inert))
    except yaml.YAMLError as error:
        raise Malformed(
            "not valid YAML: " + " ".join(str(error).replace('in "<unicode string>",', "at").split())
        ) from None
    except RecursionError:
        raise Malformed(f"nested more deeply than the limit of {MAX_DEPTH}") from None
    return documents[0] if len(documents) == 1 else documents


def _dump_yaml(tree: Any) -> str:
    import yaml

    return yaml.safe_dump(tree, sort_keys=False)


JSON = Syntax(lambda text: parse_json(text, "its text"), json.dumps)
_LINES = Syntax(
    lambda text: [value for _, value in json_lines(text, "line")],
    lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
)
_YAML = Syntax(_parse_yaml, _dump_yaml)
SYNTAXES = {".json": JSON, ".jsonl": _LINES, ".ndjson": _LINES, ".yaml": _YAML, ".yml": _YAML}
