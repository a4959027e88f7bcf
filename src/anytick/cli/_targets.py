"""From TARGET arguments to the objects that hold jobs."""

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from anytick.lowlevel import module_name_of


def load(target: str) -> object:
    """Import a file, a module, or `:object` of either."""
    place, _, attribute = target.rpartition(":")
    if not place or not all(part.isidentifier() for part in attribute.split(".")):
        place, attribute = target, ""  # any colon is a drive letter's
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        is_file = place.endswith(".py") or not all(map(str.isidentifier, place.split(".")))
        module = _import_file(Path(place)) if is_file else importlib.import_module(place)
        return functools.reduce(getattr, attribute.split("."), module) if attribute else module
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise ValueError(f"cannot load {target}: {type(error).__name__}: {error}{where}") from error


def _import_file(file: Path) -> ModuleType:
    """Under the name that an import would give it, since that names its jobs."""
    if file.is_dir():
        file /= "__init__.py"
    if not file.is_file():
        raise FileNotFoundError(f"there is no file {file}")
    name, folder = module_name_of(file)
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    spec = importlib.util.find_spec(name) if file.suffix == ".py" else None
    if spec and spec.origin and Path(spec.origin).resolve() == file.resolve():
        return importlib.import_module(name)
    # Another module has its name, as `calendar` or a second `jobs.py` would.
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    module = ModuleType(name)
    module.__file__ = str(file)
    loader.exec_module(module)
    return module
