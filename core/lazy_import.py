"""Importing our own code by its name, so that tables can list it without loading TensorFlow."""

import pathlib
import pkgutil
from typing import Any

# Empty in a clone, and "bertkit." once installed.
PACKAGE_PREFIX = __name__.removesuffix("core.lazy_import")
# What another process needs on its path to import the same code.
IMPORT_ROOT = str(pathlib.Path(__file__).absolute().parents[__name__.count(".")])


def import_by_name(name: str) -> Any:
    """Returns what a name such as "package.module:function" stands for."""
    return pkgutil.resolve_name(PACKAGE_PREFIX + name)
