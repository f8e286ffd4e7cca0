"""Reading JSON, with errors that name the line."""

import json
import os
from typing import Any

from core import filesystem
from core.errors import CONTROL_CHARACTER, InputError
from core.text import TextFile

MAX_JSON_DEPTH = 100


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    try:
        value = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}).") from error
    except ValueError as error:  # A number of thousands of digits.
        raise InputError(f"{path}, from line {first_line}: not valid JSON ({error}).") from error
    except RecursionError:
        pass
    else:
        if text.count("[") + text.count("{") <= MAX_JSON_DEPTH or not _is_too_deep(value):
            return value
    raise InputError(
        f"{path}, from line {first_line}: the JSON is nested more than {MAX_JSON_DEPTH} deep."
    )


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    return bool(level)


def read_json(path: str) -> dict[str, Any]:
    """Reads the JSON object in a model's or a run's file, which is UTF-8."""
    value = parse_json(TextFile(path, "utf-8").text(), path)
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object, starting with '{{'.")
    return value


def read_optional_json(folder: str, name: str) -> dict[str, Any]:
    """Reads a file as `read_json` does, or returns {} if the folder has none of that name."""
    path = os.path.join(folder, name)
    return read_json(path) if filesystem.exists(path) else {}


def json_line(value: Any) -> str:
    """Writes the value on one line that any reader can take, with its letters as they are."""
    text = json.dumps(value, ensure_ascii=False)
    # JSON itself escapes only those below the space.
    return CONTROL_CHARACTER.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
