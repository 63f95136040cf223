"""Tests of packaging, declared dependencies and platform-specific argument handling."""

import ast
import configparser
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import click
import pytest

from lcdetect.cli.main import main

ROOT = Path(__file__).parents[1]


def test_uninstalled_checkout_resolves_shipped_models(tmp_path):
    shutil.copytree(ROOT / "lcdetect", tmp_path / "lcdetect", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "models").mkdir()
    code = "from lcdetect.io.loading import resolve_model_path; print(resolve_model_path('small-face'))"
    output = subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True)
    assert Path(output.strip()) == tmp_path / "models/small-face.lcd"


def test_every_imported_dependency_is_declared():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    extras = setup["options.extras_require"]
    required = setup["options"]["install_requires"] + extras["cluster"] + extras["sklearn"]
    declared = {name.replace("-contrib", "") for name in re.findall(r"[a-z][\w-]*", required)}
    imported = set()
    for node in (node for path in ROOT.glob("lcdetect/**/*.py") for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    distributions = packages_distributions()
    for module in imported - sys.stdlib_module_names - {"lcdetect"}:
        assert declared & {name.lower().replace("-contrib", "") for name in distributions.get(module, [module])}, module


def test_only_the_classifier_requires_scikit_learn():
    code = """
import sys
sys.modules["sklearn"] = None
from lcdetect import *
import lcdetect.precompile
try:
    lcdetect.GentleBoostClassifier
except ImportError as error:
    print(error)
"""
    assert "requires scikit-learn" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_every_subpackage_is_listed_in_setup_cfg():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    subpackages = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("lcdetect/**/__init__.py")}
    assert subpackages | {"lcdetect.models"} == set(setup["options"]["packages"].split())


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("rtsp://me:pa$HOME%HOME%*@camera/1", None),
        ("$HOME.jpg", None),
        ("img%04d.jpg", None),
        ("*.png", None),
        ("*.jpg", ["a.jpg", "cam[1].jpg"]),
        ("cam[1].*", ["cam[1].jpg"]),
        ("~/x.jpg", [os.path.expanduser("~/x.jpg")]),
    ],
)
def test_windows_expands_only_wildcards_and_home_directory(tmp_path, monkeypatch, argument, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("a.jpg", "cam[1].jpg"):
        Path(name).touch()
    # Click expands arguments only when it reads sys.argv itself.
    monkeypatch.setattr(click.Group, "main", lambda self, args, **_: args)
    monkeypatch.setattr(sys, "argv", ["lcdetect", "detect", argument])
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        arguments = main()
    assert arguments == ["detect", *(expected or [argument])]
