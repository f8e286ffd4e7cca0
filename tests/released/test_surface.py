"""A program written against the release keeps working: all of surface.json still exists.

Its "written" and "record_features" are checked in test_stored.py, and its "exports" in
tests/export/test_exports.py.
"""

import functools
import tomllib

import pytest

import bertkit
from cli.commands import find_command
from tests.released import usage
from tests.released.frozen import SURFACE, breaks
from tests.support import ROOT


def test_the_comparison_allows_additions_and_nothing_else():
    released = {"flag": {"default": 5e-5, "choices": ["a", "b"]}}
    assert not breaks(released, {"flag": {"default": 5e-5, "choices": list("cba")}, "new": {}})
    assert breaks(released, {}) == ["/flag is gone"]
    assert sorted(breaks(released, {"flag": {"default": 2e-5, "choices": ["a"]}})) == [
        "/flag/choices/b is gone",
        "/flag/default was 5e-05, and is 2e-05",
    ]


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_a_command_keeps_its_flags_with_their_defaults_and_choices(command):
    released, now = SURFACE["commands"][command], usage.flags_of(find_command(command).options_type)
    for name, flag in now.items():
        was = released.get(name, {})
        assert was.get("required") or not flag["required"], f"--{name} is newly required"
        assert not was or "choices" in was or "choices" not in flag, f"--{name} is newly limited"
        flag["required"] = was.get("required")
    assert breaks(released, now) == []


def test_every_public_name_remains():
    assert breaks(SURFACE["names"], bertkit.__all__) == []
    assert all(getattr(bertkit, name).__name__ == name for name in SURFACE["names"])


@pytest.mark.parametrize("name", SURFACE["parameters"])
def test_parameters_and_fields_keep_their_names_places_and_defaults(name):
    released = SURFACE["parameters"][name]
    now = usage.parameters_of(functools.reduce(getattr, name.split("."), bertkit))
    assert breaks(released, now) == []
    for added in now.keys() - released.keys():
        assert "default" in now[added] or now[added]["kind"].startswith("var_")


def test_the_repository_keeps_its_documented_files_and_extras():
    assert [name for name in SURFACE["repository"] if not (ROOT / name).is_file()] == []
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert breaks(SURFACE["extras"], list(project["optional-dependencies"])) == []
