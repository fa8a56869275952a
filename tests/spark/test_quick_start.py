import re
from pathlib import Path

from bpe_spark.spark import quick_start


def test_a_damaged_class_archive_is_never_given_to_the_jvm(tmp_path, monkeypatch):
    def start():
        quick = quick_start.QuickStart("17")
        options = quick.properties["spark.driver.defaultJavaOptions"]
        if draft := re.search('ArchiveClassesAtExit=(.*)"', options):
            Path(draft[1]).write_bytes(b"classes")
        quick.finish(exited_whole=True)
        return "writes" if draft else "uses" if "SharedArchiveFile" in options else "neither"

    monkeypatch.setattr(quick_start, "private_folder", lambda _: tmp_path)
    assert [start(), start(), start()] == ["neither", "writes", "uses"]
    next(tmp_path.glob("*.jsa")).write_bytes(b"cla")
    assert [start(), start()] == ["writes", "uses"]
