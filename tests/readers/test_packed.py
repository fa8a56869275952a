"""Archives, WET files and Hadoop's compressions."""

import gzip
import io
import lzma
import tarfile
import zipfile
import zlib

import cramjam
import pyarrow as pa
import pytest
from warcio.warcwriter import WARCWriter

from bpe_spark.readers.accounting import reading_record
from tests.readers.reading import jsonl, parquet, read, refusal, unread
from tests.support import make_texts


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


PACKERS = {
    "a.tar": tar,
    "a.tgz": lambda members: gzip.compress(tar(members)),
    "a_data.xz": lambda members: lzma.compress(tar(members)),
    "a.zip": zipped,
    "a.zip.gz": lambda members: gzip.compress(zipped(members)),
}


@pytest.mark.parametrize("name", PACKERS)
def test_members_are_read_as_a_folder_is(write, name):
    members = {
        "./d/a.jsonl.gz": gzip.compress(jsonl("ab")),
        "d/b.parquet": parquet("c"),
        "d/c.csv": b"id,text\n7,d\n",
        "d/README.md": b"About",
        "d/load.py": b"pass",
        "__MACOSX/d/._b.parquet": b"\0\5\26\7",
    }
    path = write(name, PACKERS[name](members))
    result = read(path)
    assert result.texts == list("abcd")
    assert result.ids == ["d/a.jsonl.gz", "d/a.jsonl.gz", "d/b.parquet", "7"]
    assert set(unread(result)) == {"README.md", "load.py"}
    assert reading_record(result.corpus, result.stats).files == 1
    assert read(path, exclude="*.csv").texts == list("abc")


def test_openwebtext_is_a_tar_of_compressed_tars(write):
    inner = {
        f"{n}_data.xz": lzma.compress(tar({f"{n}.txt": b"%d" % n, "e.txt": b""})) for n in (1, 2)
    }
    result = read(write("a.tar.xz", lzma.compress(tar(inner))))
    assert (result.texts, result.stats.empty) == (["1", "2"], 2)
    assert result.ids == ["1_data.xz/1.txt", "2_data.xz/2.txt"]


def test_a_webdataset_sample_is_its_text(write):
    parts = {"txt": b"caption", "json": b'{"width": 3}', "jpg": b"\xff\xd8\xff\xe0", "cls": b"3"}
    members = {f"{key}.{end}": data for key in range(3) for end, data in parts.items()}
    result = read(write("a.tar", tar(members)))
    assert result.texts == ["caption"] * 3
    assert unread(result) == {
        "0.json": "it describes the .txt of the same name; the same goes for 8 more"
    }
    pair = {"train.json": jsonl("a"), "train.txt": b"notes"}
    assert "--exclude '*.txt'" in refusal(write("b.tar", tar(pair)))


@pytest.mark.parametrize("count", [1, 3])
def test_a_sample_s_parts_may_have_several_suffixes(write, tmp_path, count):
    parts = {"txt": b"caption", "label.cls": b"3", "meta.json": b'{"text": "alt"}'}
    members = {f"v1.0/{key}.{end}": data for key in range(count) for end, data in parts.items()}
    members["v1.0/9.label.cls"] = b"7"  # it has no caption
    assert read(write("a.tar", tar(members))).texts == ["caption"] * count
    for name, data in members.items():
        write(f"unpacked/{name}", data)
    assert read(tmp_path / "unpacked", exclude="*.json").texts == ["caption"] * count


def test_samples_with_several_texts_are_refused(write):
    members = {f"{key}.{end}": end.encode() for key in range(3) for end in ("txt", "label.txt")}
    path = write("a.tar", tar(members))
    assert "--exclude '*.label.txt'" in refusal(path)
    assert read(path, exclude="*.label.txt").texts == ["txt"] * 3
    assert len(read(path, input_format="text").texts) == 6


def test_a_bad_record_is_placed_in_its_member(write):
    path = write("a.zip", zipped({"d/x.jsonl": jsonl(["a", 5])}))
    assert f"{path}/d/x.jsonl, line 2" in refusal(path)
    [reject] = read(path, on_error="skip").rejects
    assert (reject["file"], reject["line"]) == (str(path), 2)
    assert reject["cause"].startswith("in d/x.jsonl, ")


def test_a_cut_or_damaged_archive_never_passes_for_whole(write):
    members = {f"{number}.txt": b"x" * 700 for number in range(4)}
    whole = tar(members)
    assert len(read(write("a.tar", whole + whole.replace(b"x" * 700, b"y" * 700))).texts) == 4
    damaged = [whole[:size] for size in range(300, 4 * 1536 + 1, 256)]
    damaged += [whole[:at] + b"?" + whole[at + 1 :] for at in range(1536, 4 * 1536, 1536)]
    damaged.append(whole[:1536] + bytes(512) + whole[2048:])
    for data in damaged:
        assert "not a whole tar file" in refusal(write("a.tar", data))
    whole = zipped(members)
    for data in (whole[:-30], whole[:38] + b"\xff" + whole[39:]):
        assert "not a whole zip file" in refusal(write("a.zip", data))


def test_what_only_looks_like_an_archive_of_texts(write, tmp_path):
    assert "not text" in refusal(write("a.docx", zipped({"word/document.xml": b"<w/>"})))
    assert "nothing to read" in refusal(write("a.tar", tar({"a.png": b"\x89PNG"})))
    assert "holds a table" in refusal(write("b.zip", zipped({"t/_delta_log/0.json": b"{}"})))
    data = b"text"
    for _ in range(5):
        data = zipped({"again": data})
    assert "archives deep" in refusal(write("c.zip", data))


def test_an_archive_may_come_with_a_picture(write, tmp_path):
    write("data.zip", zipped({"a.jsonl": jsonl("a")}))
    write("cover.png", b"\x89PNG" * 1000)
    result = read(tmp_path)
    assert (result.texts, [*unread(result)]) == (["a"], ["cover.png"])


@pytest.mark.parametrize("name", ["a.tar.sha256", "a.idx", "a/README.md", "fetch.py", "run.log"])
def test_what_comes_with_an_archive_is_not_data(write, tmp_path, name):
    write("a.tar", tar({"1.txt": b"a"}))
    write(name, "0 512")
    assert read(tmp_path).texts == ["a"]


def wet(texts, kind="conversion", compressed=False):
    file = io.BytesIO()
    writer = WARCWriter(file, gzip=compressed)
    writer.write_record(writer.create_warcinfo_record("a", {"isPartOf": "crawl"}))
    for number, text in enumerate(texts):
        payload = io.BytesIO(text)
        writer.write_record(
            writer.create_warc_record(f"urn:page:{number}", kind, payload, len(text))
        )
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.wet", "a"])
def test_each_conversion_record_is_a_document(write, name):
    texts = ["één\r\n\r\nWARC/1.0\r\n", "", "two\n"]
    path = write(name, wet([text.encode() for text in texts], compressed=name.endswith("gz")))
    result = read(path, id_field="WARC-Target-URI")
    assert (result.texts, result.stats.empty) == ([texts[0], texts[2]], 1)
    assert result.ids == ["urn:page:0", "urn:page:2"]


def test_metadata_records_are_no_documents(write):
    about = wet([b"languages: en"], "metadata")
    assert read(write("a.wet", about + wet([b"a"]) + about + wet([b"b"]))).texts == ["a", "b"]
    assert "metadata alone" in refusal(write("a.wat", about))


def test_bad_wet_files(write):
    whole = wet([b"first text", b"\xff", b"third text"])
    assert "record 3: invalid UTF-8" in refusal(write("a.wet", whole))
    assert len(read(write("a.wet", whole), on_error="skip").texts) == 2
    whole = wet([b"first text", b"other text"])
    for data in (whole[:-6], whole[:-60], whole.replace(b"Length: 10", b"Length: 5")):
        assert "damaged or cut short" in refusal(write("a.wet", data))
    assert "raw pages" in refusal(write("a.warc", wet([b"<html>"], "resource")))


def hadoop(codec):
    def block(data):
        pieces = [
            pa.compress(data[at : at + 3000], codec, asbytes=True)
            for at in range(0, len(data), 3000)
        ]
        return len(data).to_bytes(4) + b"".join(len(piece).to_bytes(4) + piece for piece in pieces)

    return lambda data: block(data[:5000]) + block(data[5000:])


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("snappy", hadoop("snappy")),
        ("lz4", hadoop("lz4_raw")),
        ("deflate", zlib.compress),
        ("sz", lambda data: bytes(cramjam.snappy.compress(data))),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
    ],
)
def test_light_compressions(write, suffix, compress):
    texts = make_texts(100)
    data = compress(jsonl(texts))
    assert read(write(f"a.json.{suffix}", data + data)).texts == texts * 2
    assert "Fetch or write it again" in refusal(write(f"a.json.{suffix}", data[:-9]))
    assert read(write(f"a.parquet.{suffix}", parquet("a"))).texts == ["a"]
