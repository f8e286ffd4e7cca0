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

PACKAGES = (
    "cli",
    "data",
    "experiments",
    "model_io",
    "modeling",
    "options",
    "serving",
    "tasks",
    "training",
)
SCRIPTS = (
    "create_pretraining_data",
    "extract_features",
    "run_classifier",
    "run_ner",
    "run_pretraining",
    "run_squad",
    "run_swag",
)
_OWN_IMPORT = re.compile(rf"^( *from )((?:{'|'.join(PACKAGES + SCRIPTS)})[\w.]* import )", re.M)


class OneImportName(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise ValueError("An editable install would be a stale copy. Work in the clone.")
        root = Path(self.root)
        self._staging = Path(tempfile.mkdtemp())
        sources = [path for package in PACKAGES for path in (root / package).rglob("*.py")]
        sources += [root / f"{script}.py" for script in SCRIPTS]
        texts = {path.relative_to(root): path.read_text("utf-8") for path in sources}
        texts[Path("__init__.py")] = (root / "bertkit.py").read_text("utf-8")
        texts[Path("__main__.py")] = "from bertkit import main\n\nraise SystemExit(main())\n"
        texts[Path("py.typed")] = ""
        for name, text in texts.items():
            copy = self._staging / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_OWN_IMPORT.sub(r"\1bertkit.\2", text), "utf-8")
        build_data["force_include"][str(self._staging)] = "bertkit"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self._staging)
