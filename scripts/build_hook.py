"""Builds the wheel's one package, `bertkit`, from the checkout's flat layout.

Users have their own `data.py` and `modeling.py`, so the wheel may not install those names. The
sources are copied under `bertkit/`, and each `from modeling...` becomes `from bertkit.modeling...`.
"""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_ROOT = Path(__file__).parents[1]
PACKAGES = tuple(
    sorted(
        init.parent.name for init in _ROOT.glob("*/__init__.py") if init.parent.name != "benchmarks"
    )
)
_OWN_IMPORT = re.compile(rf"^( *from )((?:{'|'.join(PACKAGES)})(?:\.[\w.]+)? import )", re.M)
_MAIN = "from bertkit import main\n\nraise SystemExit(main())\n"


class OneImportName(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("An editable install would be a stale copy. Work in the clone.")
        root = Path(self.root)
        self._staging = Path(tempfile.mkdtemp())
        for package in (*PACKAGES, "recipes"):
            caches = shutil.ignore_patterns("__pycache__")
            shutil.copytree(root / package, self._staging / package, ignore=caches)
        for script in root.glob("*.py"):
            shutil.copy(script, self._staging / script.name.replace("bertkit", "__init__"))
        for copy in self._staging.rglob("*.py"):
            copy.write_text(_OWN_IMPORT.sub(r"\1bertkit.\2", copy.read_text("utf-8")), "utf-8")
        (self._staging / "__main__.py").write_text(_MAIN)
        (self._staging / "py.typed").touch()
        build_data["force_include"][str(self._staging)] = "bertkit"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._staging)
