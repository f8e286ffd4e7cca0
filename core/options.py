"""Declaring a command and its options. With no TensorFlow here, --help answers at once."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from core.errors import InputError

NO_EFFECT = "Accepted for the original's command lines; it has no effect in TensorFlow 2."


@dataclasses.dataclass(frozen=True)
class Spec:
    """What a flag says about itself, and the values it allows."""

    help: str
    minimum: float = -math.inf
    maximum: float = math.inf
    choices: tuple[str, ...] = ()
    required: bool = False
    is_path: bool = False


def option(default: Any, help: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"spec": Spec(help, **limits)})


def path(help: str) -> Any:
    return option(None, help, is_path=True)


def required_path(help: str) -> Any:
    return option("", help, is_path=True, required=True)


@dataclass_transform(kw_only_default=True)
class _Fields:
    """Every subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)


class Options(_Fields):
    """A command's flags, as fields. The docstring of a command's own class is its --help."""

    # A value that the user gave can contradict a model. A default gives way to it.
    given: frozenset[str] = frozenset()
    has_inherited: bool = False

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Returns checked options. `--flag=` is left out: the original's users mean "none"."""
        specs = cls.specs()
        values = {name: value for name, value in values.items() if value not in ("", None)}
        for name, value in values.items():
            if name in specs and specs[name].is_path:
                values[name] = os.path.expanduser(value)
        options = cls(given=frozenset(values), **values)
        for name, spec in specs.items():
            _check_value(name, getattr(options, name), spec)
        options.check()
        return options

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        fields = dataclasses.fields(cls)
        return {field.name: field.metadata["spec"] for field in fields if field.metadata}

    @classmethod
    def override(cls, name: str, default: Any) -> Any:
        """Declares one of these options again in a subclass, with another default."""
        return dataclasses.field(default=default, metadata={"spec": cls.specs()[name]})

    def check(self) -> None:
        """Raises InputError if values that are each allowed do not go together."""

    def explicit(self, name: str) -> Any:
        """Returns the option's value if the user gave it, else None."""
        return getattr(self, name) if name in self.given else None

    def inheriting(self, stored: Mapping[str, Any]) -> Self:
        """Returns these options, with a model's stored settings in place of the defaults."""
        names = (self.specs().keys() & stored.keys()) - self.given
        inherited = {name: stored[name] for name in names}
        options = dataclasses.replace(self, has_inherited=True, **inherited)
        options.check()
        return options


class TakesArguments(Options):
    """For commands that take arguments besides their flags."""

    arguments: tuple[str, ...] = ()


class PassesFlagsOn(TakesArguments):
    """For commands that run others, and take the flags of those `receivers` too."""

    receivers: ClassVar[tuple[type[Options], ...]] = ()
    # Those that are not the command's own. A receiver checks their values.
    other_flags: Mapping[str, str | bool] = dataclasses.field(default_factory=dict)


class Command(NamedTuple):
    name: str
    options_type: type[Options]
    # As "module:function". It takes the options, and returns its scores or None.
    function: str
    # For a fine-tuning script, its FineTuningTask, named likewise.
    task: str = ""
    needs_tensorflow: bool = True
    # Whether it leaves the training to processes of their own.
    starts_runs: bool = False
    # Its flags that name models. If all of those are ONNX exports, it needs no TensorFlow.
    model_flags: tuple[str, ...] = ()


def _check_value(name: str, value: Any, spec: Spec) -> None:
    if spec.required and not value:
        raise InputError(f"--{name} is required. {spec.help}")
    if value is None:
        return
    if spec.choices and value not in spec.choices:
        raise InputError(f"--{name} must be one of {', '.join(spec.choices)}, not {value!r}.")
    if not isinstance(value, int | float):
        return
    if not math.isfinite(value):
        raise InputError(f"--{name} must be a finite number, not {value}.")
    if value < spec.minimum:
        raise InputError(f"--{name} must be at least {spec.minimum}, not {value}.")
    if value > spec.maximum:
        raise InputError(f"--{name} must be at most {spec.maximum}, not {value}.")
