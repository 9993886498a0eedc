"""The files that `recheck` reads, as Scrapy and people save them, and what `--keep` writes."""

import gzip
import io
import json
from pathlib import Path

import pytest
from scrapy.exporters import CsvItemExporter, JsonItemExporter, JsonLinesItemExporter

from scrapy_robots_rfc._cli.recheck.datasets import Dataset
from scrapy_robots_rfc._cli.recheck.kept import KeptFile
from scrapy_robots_rfc._cli.terminal import InputError

A, B = "http://a.test/1", "http://b.test/2"
ITEMS = [
    {"text": 'Café, "quoted"\r\nurl\n{"url": 1}' + "long " * 40_000, "url": f"{A}?ids=1,2;3"},
    {"text": [{"url": A}, {}], "url": B},
    {"text": "", "url": A},
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dataset(content, name="data", field="url"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Dataset(name, field)


def read(content, **options):
    """Return the URLs, and the lines of the bad rows."""
    bad = []
    records = dataset(content, **options).records(lambda line, why: bad.append(line))
    return [record.url for record in records], bad


def kept(*datasets, name="kept"):
    """Return what is written if all but `B` is allowed."""
    records = (record for one in datasets for record in one.records() if record.url != B)
    KeptFile(name, list(datasets)).write(records)
    return Path(name).read_bytes()


def exported(kind, items, indent):
    exporter = kind(file := io.BytesIO(), encoding="utf-8", indent=indent)
    exporter.start_exporting()
    for item in items:
        exporter.export_item(item)
    exporter.finish_exporting()
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("indent", [0, 4])
@pytest.mark.parametrize("kind", [JsonLinesItemExporter, CsvItemExporter, JsonItemExporter])
def test_scrapys_feeds(kind, indent, pack):
    feed, urls = pack(exported(kind, ITEMS, indent)), [item["url"] for item in ITEMS]
    assert read(feed) == (urls, [])
    assert read(feed + feed) == (urls * 2, [])  # as `scrapy crawl -o` appends
    assert kept(dataset(feed)) == exported(kind, ITEMS[::2], indent)
    assert kept(dataset(feed), dataset(feed, "more")) == exported(kind, ITEMS[::2] * 2, indent)


@pytest.mark.parametrize(("indent", "end"), [(2, "\n"), ("\t", "\r\n")])
def test_an_array_that_another_tool_has_indented(indent, end):
    text = json.dumps(ITEMS, indent=indent).replace("\n", end)
    assert read(text) == ([item["url"] for item in ITEMS], [])
    assert json.loads(kept(dataset(text))) == ITEMS[::2]


def test_an_indented_record_that_a_kill_has_cut_short():
    feed = exported(JsonItemExporter, [{"url": A}, {"url": B}], 4)
    assert read(feed[:-8] + feed + feed[:-8]) == ([A, A, B, A], [5, 17])


@pytest.mark.parametrize(
    ("head", "row"),
    [
        (b"\xef\xbb\xbfTITLE;URL\r\n", b"caf\xe9, 1,5;%b\r\n"),
        (b'"Title"\t"Url"\r', b'"a\tb\0"\t"%b"\r'),
        (b"sep=|\nn|url\n", b"1|%b\n"),
        (b"Our pages,,\n#, url ,\n", b'1, "%b",,\n'),
        (b"url\n", b"%b\n"),
        (b"\xef\xbb\xbf", b"  %b \r\n"),
        (b"\xef\xbb\xbf", b'{"URL": ["%b"]}\r\n'),
    ],
)
def test_files_as_people_save_them(head, row):
    first, second = row % A.encode(), row % B.encode()
    content = head + first + b"\r\n" + second + first.rstrip(b"\r\n")
    assert read(content) == ([A, B, A], [])
    assert kept(dataset(content)) == head + first + first.rstrip(b"\r\n")
    kept(dataset(content), dataset(content, "more"))
    assert [record.url for record in Dataset("kept", "url").records()] == [A] * 4


@pytest.mark.parametrize("head", ["", "url\n", "# name, url\n", "# from a, b\n"])
def test_a_comma_in_a_list_of_urls_belongs_to_the_url(head):
    urls = [f"{A}?fields=id,url", f"{B},2"]
    assert read(head + "\n".join(urls)) == (urls, [])


def test_a_later_crawl_may_have_appended_other_columns():
    content = f"url,n\n{A},1\nn,url\n2,{B}\n3,{A}\n"
    assert read(content) == ([A, B, A], [])
    assert kept(dataset(content)).decode() == content.replace(f"2,{B}\n", "")
    assert read(f"a,b,url\n1,2,{A}\nurl,a\n{B},1\n") == ([A, B], [])


def test_a_repeated_header_is_no_url_and_a_record_is_no_header():
    assert read(f"page.link,n\n{A},1\n" * 2, field="page.link") == ([A, A], [])
    assert read(f"url,kind\na.test/1,url\n,url\n{B},url\n") == (["a.test/1", B], [3])


@pytest.mark.parametrize(
    ("content", "field"),
    [
        (f"url,Page Link\nx,{A}", "page link"),
        (f'{{"url": "x", "meta": {{"source": "{A}"}}}}', "meta.source"),
        (f'{{"meta.source": "{A}"}}', "meta.source"),
        (A, "link"),
    ],
)
def test_another_field(content, field):
    assert read(content, field=field) == ([A], [])


def test_a_bad_row_is_named_and_the_rest_are_read():
    lines = ['rl": "cut"}', f'{{"url": "{A}"}}', "[1]", '{"n": 1}', '{"url": null}', "[" * 10**5]
    assert read("\n".join([*lines, f'{{"url": "{B}"}}', '{"ur'])) == ([A, B], [1, 3, 4, 5, 6, 8])
    rows = ["title,url", f'"open,{A}', f"x,{A}", f"a,b,{A}", "x,", ",", "x", f'"two\nlines",{B}']
    assert read("\n".join([*rows, '"cut'])) == ([A, B], [2, 4, 5, 7, 10])


def test_a_log_of_the_first_release():
    log = Path(__file__).with_name("audit-v1.jsonl").read_text()
    assert read(log) == (["https://a.test/", "https://d.test/"], [])
    assert len(read(log.replace('"disallow"', '"disallow", "mode": "report"'))[0]) == 4


def test_a_page_that_opted_out_in_a_crawl_of_the_second_release_was_never_stored():
    allowed = {"v": 2, "type": "request", "run": "1", "time": "", "verdict": "allow"}
    refused = {**allowed, "verdict": "disallow", "reason": "purpose", "refusal": {"source": "meta"}}
    records = [{**allowed, "url": A}, {**allowed, "url": B}, {**refused, "url": B}]
    assert read("\n".join(map(json.dumps, records))) == ([A], [])


@pytest.mark.parametrize(
    ("name", "content", "says"),
    [
        ("data", f"link,title\n{A},x\n", 'no column "url" in its header, "link,title"'),
        ("data.csv", f"{A},x\n{B},y\n", "--field names the column"),
        ("data", f"url\n{A}".encode("utf-16"), "not UTF-8"),
        ("data", b"PK\x03\x04", "not UTF-8"),
        ("data", "<items><item>", "is XML"),
        ("data", f'[{{"url": "{A}"}}]', "one record on each line"),
        ("data", f'{{\n  "url": "{A}"\n}}', "one record on each line"),
        ("data", '{"type": "run", "run": "1", "time": "", "v": 99}', "version 99"),
        ("data", gzip.compress(A.encode(), mtime=0)[:-4], "damaged gzip"),
    ],
)
def test_what_cannot_be_read(name, content, says):
    with pytest.raises(InputError, match=says):
        read(content, name=name)


@pytest.mark.parametrize(
    ("name", "second", "says"),
    [
        ("data", "url,n", "would overwrite the input data"),
        ("symbolic", "url,n", "would overwrite the input data"),
        ("hard", "url,n", "would overwrite the input data"),
        ("kept", "n,url", "different columns"),
        ("kept", "url;n", "different columns or separators"),
        ("kept", "{}", "different formats"),
        ("kept.jl.gz", "url,n", "converts nothing"),
        ("kept.csv.zst", "url,n", "only .gz"),
        ("missing/kept", "url,n", "cannot write"),
        *((name, "url,n", "plain file") for name in ("-", ".", "", "/dev/null")),
    ],
)
def test_what_keep_refuses_before_any_site_is_asked(name, second, says):
    datasets = [dataset("URL,N"), dataset(second, "more")]
    Path("symbolic").symlink_to("data")
    Path("hard").hardlink_to("data")
    with pytest.raises(InputError, match=says):
        KeptFile(name, datasets)
