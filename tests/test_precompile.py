import subprocess
import sys

import cv2
import pytest
from synthetic_data import load_astronaut, load_gray_astronaut

# Prints each kernel that `lcdetect compile` did not call, and that no compiled function names.
LIST_UNCOMPILED_KERNELS = """
import gc, importlib, inspect, pathlib, re
import lcdetect
from numba.core.dispatcher import Dispatcher
from lcdetect.cli.main import main
from lcdetect.core.kernels import Kernel

main(["compile"], standalone_mode=False)
package = pathlib.Path(lcdetect.__file__).parent
for path in package.rglob("*.py"):
    if "\\n@kernel" in path.read_text(encoding="utf-8"):
        importlib.import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
dispatchers = [value for value in gc.get_objects() if issubclass(type(value), Dispatcher)]
callees = {"fill_cell_channels", "fill_pixel_channels"}  # called through an overload
for dispatcher in dispatchers:
    callees.update(re.findall(r"(?<!def )\\b(\\w+)\\(", inspect.getsource(dispatcher.py_func)))
for dispatcher in dispatchers:
    if isinstance(dispatcher, Kernel) and not dispatcher.signatures and dispatcher.__name__ not in callees:
        print(dispatcher.__module__, dispatcher.__name__)
"""


def run_python(*arguments):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_compile_reaches_every_kernel_and_later_commands_compile_nothing(tmp_path):
    assert run_python("-c", LIST_UNCOMPILED_KERNELS).stdout == ""
    cv2.imwrite(str(tmp_path / "color.png"), load_astronaut(128))
    cv2.imwrite(str(tmp_path / "gray.png"), load_gray_astronaut(128))
    for arguments in (["detect", tmp_path], ["demo", "--out", tmp_path / "demo.png"]):
        assert "compiling" not in run_python("-m", "lcdetect", *arguments).stderr
