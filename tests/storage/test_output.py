import json
from contextlib import suppress
from itertools import count

import pytest

from bpe_spark import BpeSparkError
from bpe_spark.storage import Location
from bpe_spark.storage.destination import Destination
from bpe_spark.storage.inputs import Inputs
from bpe_spark.storage.manifest import Manifest, read_stored_manifest, verify_files, write_recorded
from bpe_spark.storage.output import OutputFolder
from tests.support import contents


class Crash(Exception):
    pass


def run(path, size, *, crash=False, overwrite=False, inputs=()):
    """A stage that writes `size` files. It returns what it had to do."""
    places = [Location.of(place) for place in inputs]
    folder = OutputFolder(
        Destination(Location.of(path), overwrite), "sample", 1, {"size": size}, Inputs(places)
    )
    with folder:
        if folder.finished:
            return "skipped"
        resumed = (folder.work / "step").exists()
        (folder.work / "step").write_bytes(b"done")
        names = [f"part-{index}" for index in range(size)]
        folder.announce(names)
        records = [write_recorded(folder.location, name, b"data") for name in names]
        if crash:
            raise Crash
        folder.finish(Manifest(), records)
        return "resumed" if resumed else "ran"


def test_an_old_output_stays_whole_until_the_new_one_is(tmp_path):
    run(tmp_path, 3)
    before = contents(tmp_path)
    with pytest.raises(Crash):
        run(tmp_path, 2, crash=True, overwrite=True)
    assert before.items() < contents(tmp_path).items()
    assert run(tmp_path, 3) == "skipped"
    assert run(tmp_path, 2, overwrite=True) == "resumed"
    assert sorted(contents(tmp_path)) == ["_manifest.json", "part-0", "part-1"]


def test_an_attempt_that_gets_nowhere_leaves_no_trace(tmp_path):
    run(tmp_path, 3)
    before = sorted(tmp_path.rglob("*"))
    with (
        pytest.raises(Crash),
        OutputFolder(Destination(Location.of(tmp_path), True), "sample", 1, {}),
    ):
        raise Crash
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("sizes", [(3, 2), (1, 3)])
def test_a_commit_survives_a_kill_at_any_point(tmp_path, monkeypatch, sizes):
    """From the kill on, nothing more changes on disk but the lease, which a real kill voids."""

    def dying(action, changes, last):
        def act(location, *arguments):
            if "leases" not in location.url and next(changes) >= last:
                raise Crash
            return action(location, *arguments)

        return act

    run(tmp_path / "new", sizes[1])
    for last in count():
        path, changes = tmp_path / str(last), count()
        run(path, sizes[0])
        old = contents(path)
        with monkeypatch.context() as patch, suppress(Crash):
            for name in ("write_bytes", "remove", "move_to"):
                patch.setattr(Location, name, dying(getattr(Location, name), changes, last))
            run(path, sizes[1], overwrite=True)
            break
        if (path / "_manifest.json").exists():
            verify_files(Location.of(path), Manifest.read(Location.of(path)).files)
        is_swapping = not old.items() <= contents(path).items()
        again = run(path, sizes[1], overwrite=not is_swapping)
        assert again == "skipped" or not is_swapping
        assert contents(path) == contents(tmp_path / "new")
    assert last > 12


def test_a_finished_output_is_checked_before_it_is_accepted(tmp_path):
    run(tmp_path, 2)
    (tmp_path / "part-1").write_bytes(bytes(4))
    with pytest.raises(BpeSparkError, match="part-1 is damaged"):
        run(tmp_path, 2)
    assert run(tmp_path, 2, overwrite=True) == "ran"


def test_the_same_run_is_skipped_and_another_needs_overwrite(tmp_path):
    assert run(tmp_path, 3) == "ran"
    before = contents(tmp_path)
    assert (run(tmp_path, 3), run(tmp_path, 3, overwrite=True)) == ("skipped", "ran")
    with pytest.raises(BpeSparkError, match=r"its size was 3 and is now 1.*overwrite"):
        run(tmp_path, 1)
    assert contents(tmp_path) == before
    assert run(tmp_path, 1, overwrite=True) == "ran"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["_manifest.json", "part-0"]


def test_unfinished_work_is_resumed_but_never_mixed(tmp_path):
    for folder in ("same", "other"):
        with pytest.raises(Crash):
            run(tmp_path / folder, 3, crash=True)
    assert run(tmp_path / "same", 3) == "resumed"
    with pytest.raises(BpeSparkError, match="unfinished work of another run"):
        run(tmp_path / "other", 1)
    assert run(tmp_path / "other", 1, overwrite=True) == "ran"
    assert set(contents(tmp_path / "other")) == {"_manifest.json", "part-0"}


@pytest.mark.parametrize("finished", [False, True])
def test_files_that_are_not_ours_are_never_touched(tmp_path, finished):
    if finished:
        run(tmp_path, 1)
    (tmp_path / "part-1").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(BpeSparkError, match="did not write, such as part-1"):
        run(tmp_path, 2, overwrite=True)
    assert contents(tmp_path) == before


def test_a_damaged_output_is_reported_and_overwrite_mends_it(tmp_path):
    run(tmp_path, 2)
    before = contents(tmp_path)
    (tmp_path / "part-1").write_bytes(b"da")
    with pytest.raises(BpeSparkError, match="part-1 is damaged"):
        run(tmp_path, 2)
    (tmp_path / "part-1").write_bytes(b"dada")
    assert run(tmp_path, 2, overwrite=True) == "ran"
    assert contents(tmp_path) == before


@pytest.mark.parametrize("place", ["in", "link", "in/*", "in/**/*.jsonl", "in/out/a.jsonl"])
def test_output_and_input_must_not_overlap(tmp_path, place):
    (tmp_path / "in").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(BpeSparkError, match="lies inside"):
        run(tmp_path / "in/out", 1, inputs=[tmp_path / place])
    assert not (tmp_path / "in/out").exists()


def test_an_output_beside_the_files_of_a_glob_is_fine(tmp_path):
    assert run(tmp_path / "out", 1, inputs=[tmp_path / "*.jsonl"]) == "ran"


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 2}, "Upgrade bpe-spark"), ({"files": []}, "is damaged")]
)
def test_a_newer_or_edited_manifest_is_refused(tmp_path, change, cause):
    run(tmp_path, 1)
    path = tmp_path / "_manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BpeSparkError, match=cause):
        read_stored_manifest(Location.of(tmp_path), "sample", 1)
