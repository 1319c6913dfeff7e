"""Makes the proxy image's files: for the proxy and for the helper, CPython with only what that program imports."""

import json
import os
import py_compile
import re
import shutil
import subprocess
import sys
from pathlib import Path

from evalrun.sidecar import layout

SOURCE = Path(__file__).parent
BOTH = ["evalrun.sidecar.describe", "evalrun.sidecar.volumes"]
IMPORTS = {
    layout.PROXY_BUNDLE: [*BOTH, "evalrun.sidecar.proxy.main"],
    layout.HELPER_BUNDLE: [*BOTH, "evalrun.sidecar.helper.main", "ctypes"],
}
LIST_MODULES = """
import sys
sys.path.append(sys.argv[1])
for name in sys.argv[2:]:
    __import__(name)
specs = [module.__spec__ for module in list(sys.modules.values()) if getattr(module, "__spec__", None)]
import json
print(json.dumps({spec.name: spec.origin for spec in specs if spec.has_location}))
"""


def modules_of(imports: list[str]) -> dict[str, str]:
    """The file of each module that is not built into the interpreter."""
    command = [sys.executable, "-ISB", "-Xutf8", "-c", LIST_MODULES, str(SOURCE), *imports]
    return dict(json.loads(subprocess.check_output(command)))


def libraries_of(binaries: list[str]) -> set[Path]:
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    return set(map(Path, re.findall(r"(/\S+) \(0x", listing)))


def compile_to(source: str | Path, target: Path) -> None:
    py_compile.compile(str(source), str(target), dfile=os.path.relpath(source, SOURCE), doraise=True, optimize=2)


def make(bundle: Path, imports: list[str], copied: dict[Path, Path]) -> None:
    def place(source: Path, target: Path) -> None:
        if source in copied:
            target.hardlink_to(copied[source])
        else:
            copied[source] = shutil.copy(source, target)

    library = bundle / "lib"
    library.mkdir(parents=True)
    binaries = [sys.executable]
    for name, origin in modules_of(imports).items():
        if origin.endswith(".so"):
            binaries.append(origin)
            place(Path(origin), library / Path(origin).name)
        else:
            suffix = "/__init__.pyc" if origin.endswith("/__init__.py") else ".pyc"
            compile_to(origin, library / (name.replace(".", "/") + suffix))
    for path in libraries_of(binaries):
        place(path, bundle / "evalrun" if path.name.startswith("ld-") else library / path.name)
    place(Path(sys.executable), bundle / "runtime")
    # This file fixes sys.path, so CPython doesn't go looking in the task's image.
    (bundle / "runtime._pth").write_text("lib\n")
    compile_to(SOURCE / "evalrun/sidecar/main.py", bundle / "main.pyc")


def main(image: Path) -> None:
    copied: dict[Path, Path] = {}
    for bundle, imports in IMPORTS.items():
        make(image / bundle.lstrip("/"), imports, copied)
    (image / layout.HELPER_BUNDLE.lstrip("/") / layout.DOCKER_MARKER).touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
