import hashlib
import os
import subprocess
import sys

from lcdetect.core.outputs import Output, OutputType
from lcdetect.core.temporary_files import remove_stale_temporary_files, reserve_temporary_path

TYPE_WITH_SIGNATURE = OutputType("marked", lambda _: True)
TYPE_WITH_RECORD = OutputType("recorded")
KILLED_WRITER = """
import os, sys
from lcdetect.core.outputs import Output, OutputType
with Output(sys.argv[1], OutputType("any")).replace_atomically() as temporary:
    temporary.write_bytes(b"truncated")
    os._exit(1)
"""


def test_write_removes_temporary_files_of_killed_process(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "a.png"], check=False)
    assert list(tmp_path.glob(".*.partial.png"))
    Output(tmp_path / "b.png", TYPE_WITH_SIGNATURE).write(b"content")
    assert os.listdir(tmp_path) == ["b.png"]


def test_temporary_file_in_use_and_user_files_are_kept(tmp_path):
    (tmp_path / ".notes.partial.txt").touch()
    with reserve_temporary_path(tmp_path, ".png") as temporary:
        temporary.touch()
        remove_stale_temporary_files(tmp_path)
        assert temporary.exists()
    assert os.listdir(tmp_path) == [".notes.partial.txt"]


def test_record_of_version_0_3_0_is_replaced_by_one_without_image_suffix(tmp_path):
    (tmp_path / ".lcdetect").mkdir()
    (tmp_path / ".lcdetect/a.jpg").write_text(f"3 {hashlib.sha256(b'old').hexdigest()} recorded\n")
    (tmp_path / "a.jpg").write_bytes(b"old")
    Output(tmp_path / "a.jpg", TYPE_WITH_RECORD).write(b"new")
    assert os.listdir(tmp_path / ".lcdetect") == ["a.jpg.record"]


def test_output_with_name_of_maximum_length_is_recorded(tmp_path):
    output = Output(tmp_path / ("a" * 251 + ".jpg"), TYPE_WITH_RECORD)
    output.write(b"old")
    output.write(b"new")
    assert output.resolved_path.read_bytes() == b"new"
