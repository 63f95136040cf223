"""Run the scripts in examples/ and the code in docs/library.md."""

import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXPECTED_OUTPUTS = {
    "classify_faces.py": r"accuracy on held-out crops: (0\.9|1\.0)",
    "figure_4_prototypes.py": "^14 prototypes",
    "figure_5_first_stage.py": "local-context: the first stage has",
    "figure_7_roc.py": "Data: 18 synthetic frames",
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_prints_result_and_writes_figure(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LCDETECT_DATA", raising=False)
    monkeypatch.setattr(sys, "argv", [path.name])
    runpy.run_path(str(path), run_name="__main__")
    assert re.search(EXPECTED_OUTPUTS[path.name], capsys.readouterr().out)
    assert list(tmp_path.glob("*.png"))


def test_library_docs_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)), namespace)
    assert len(namespace["shorter_model"].stages) == 5
