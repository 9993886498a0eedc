"""The files that `check` and `recheck` read, as people save them, and what `--keep` writes."""

import gzip
import io
import json
from pathlib import Path

import pytest
from scrapy.exporters import (
    CsvItemExporter,
    JsonItemExporter,
    JsonLinesItemExporter,
    XmlItemExporter,
)

from scrapy_robots_rfc._cli.inputs import target_for
from scrapy_robots_rfc._cli.reading import files, objects
from scrapy_robots_rfc._cli.recheck.datasets import Dataset
from scrapy_robots_rfc._cli.recheck.kept import KeptFile
from scrapy_robots_rfc._cli.terminal import InputError
from tests.harness.web import rules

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
    return Dataset(name, field, is_kept=True)


def read(content, **options):
    """Return the URLs, and the lines of the bad rows."""
    bad = []
    records = dataset(content, **options).records(lambda line, why: bad.append(line))
    return [url for record in records for url in record.urls], bad


def kept(*datasets, name="kept"):
    """Return what is written if all but `B` is allowed."""
    records = (record for one in datasets for record in one.records() if B not in record.urls)
    KeptFile(name, list(datasets)).write(records)
    return Path(name).read_bytes()


def exported(kind, items, indent, encoding="utf-8"):
    exporter = kind(file := io.BytesIO(), encoding=encoding, indent=indent)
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
    assert [record.urls for record in Dataset("kept", "url", False).records()] == [[A]] * 4


@pytest.mark.parametrize("head", ["", "url\n", "# name, url\n", "# from a, b\n"])
@pytest.mark.parametrize(
    "urls",
    [
        [f"{A}?fields=id,url", f"{B}/@52.5,13.4,9z", f"{B},2,story.html", A],
        [f"{A}/map/52.5,13.4,9/x.pdf", f"{B}/w_300,h_200/x.jpg"],
        [f"{A}.jsp;jsessionid=1", f"{B};jsessionid=2"],
        [f"{A}/Washington,_D.C."],
        [f"{A}?pages=http://c.test,http://d.test", A],
    ],
)
def test_a_separator_in_a_list_of_urls_belongs_to_the_url(head, urls):
    assert read(head + "\n".join(urls)) == (urls, [])


@pytest.mark.parametrize("title", ["", "Our pages\n\n"])
@pytest.mark.parametrize("separator", ",;|\t")
@pytest.mark.parametrize("cell", ["200", "text/html", "2026/03/04", '"a"', f"{A}/b"])
def test_a_table_without_a_header_is_no_list(title, separator, cell):
    with pytest.raises(InputError, match=r"seems to have columns.* Add a header"):
        read(f"{title}{A}{separator}{cell}\n{B}?a=1{separator}{cell}\nTotal\n")
    with pytest.raises(InputError, match="seems to have columns"):
        read(f"{title}{A}.pdf{separator}{cell}\n")


def test_a_header_of_one_column_settles_that_commas_belong_to_the_urls():
    assert read(f"url\n{A},1\n{B},2\n") == ([f"{A},1", f"{B},2"], [])


def test_a_row_with_columns_among_others_is_named():
    assert read(f'{A}.pdf,pdf\n{B}\n"{A}.com,_Inc."') == ([B, f"{A}.com,_Inc."], [1])
    assert read(f'{A}\n{A} 2026 200\n{A}\t1\n{A} # note\n"{B} c"') == ([A, f"{B} c"], [2, 3, 4])
    assert read(f"url,n\n{A};1\n{A}\t1\n{A} b,1\n{B}\n") == ([f"{A} b", B], [2, 3])


@pytest.mark.parametrize("row", ["/a,html", f"{A};200", f"{A}|x", f"{A},", f"{A}.pdf,a/b"])
def test_a_ragged_row_is_no_url(row):
    assert read(f"{B}\n{row}\n") == ([B], [2])
    assert read(f'{B}\n"{row}"\n') == ([B, row], [])
    assert read(f"url\tn\tkind\n{B}\n{row}\n") == ([B], [3])


def test_a_header_of_one_column_above_rows_of_two():
    rows = f"url\n{A}.pdf,pdf\n{A} 200\n{A} b.pdf\n{B}\n"
    assert read(rows) == ([f"{A} b.pdf", B], [2, 3])


@pytest.mark.parametrize("title", ["Site:,http://a.test/\n,\n", "http://a.test/ in May\n", "URL\n"])
def test_a_title_that_looks_like_a_record_or_a_header(title):
    assert read(f"{title}url,n\n{A},1\n{B},2\n") == ([A, B], [])


@pytest.mark.parametrize("head", ["#\n", "url\n", "url;n\n"])
def test_a_second_table_is_not_read_as_more_of_the_first(head):
    assert read(f"{head}{A}\nurl,kind\n{B},a/b\n") == ([A], [3])


@pytest.mark.parametrize("row", ["{}^{}", "{}:{}", "{} {}", "{}\uff0c{}", '"{},{}"'])
def test_a_table_with_a_separator_that_is_not_read(row):
    with pytest.raises(InputError, match="commas, semicolons, tabs or bars must part"):
        read(row.format("url", "n") + "\n" + row.format(A, 1))


@pytest.mark.parametrize("other", ["/b.png", "//b.test/b.png", "data:image/png;base64,AA", ""])
def test_a_list_of_images_with_something_else_than_whole_urls(other):
    items = [{"image_urls": [f"{A}.jpg", other], "n": 1}, {"image_urls": [f"{A}?f=a.css,/b.css"]}]
    urls, _ = read(exported(CsvItemExporter, items, 0), field="image_urls")
    assert urls == [url for item in items for url in item["image_urls"] if url]


@pytest.mark.parametrize("text", [f"{A}.pdf{B}", f"{A}.pdf 2x", f"{A}.pdf\u200b", "//a.test/1"])
def test_more_than_one_url_gets_no_verdict(text):
    with pytest.raises(ValueError, match=r"second URL|more text|invisible|scheme$"):
        target_for(text, paths=True)
    for url in f"{A}/2020/{B}", f"{A}?to{B}", f"{A}/a.com report.pdf":
        assert target_for(url, paths=False).shown == url


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_feed_in_the_encoding_that_suits_spreadsheets(indent):
    feed = exported(JsonItemExporter, [{"url": A}, {"url": B}], indent, "utf-8-sig")
    assert read(feed) == ([A, B], [])


@pytest.mark.parametrize("kind", [JsonLinesItemExporter, CsvItemExporter, JsonItemExporter])
def test_a_field_with_several_urls(kind):
    proxied = [f"{A}?u=http://c.test/{n}" for n in (1, 2)]
    lists = [[f"{A}/w_1,h_2/a", A], [A, B], [], proxied]
    items = [{"name": "x", "image_urls": urls} for urls in lists]
    feed = dataset(exported(kind, items, 0), field="image_urls")
    assert [record.urls for record in feed.records()] == lists
    assert kept(feed) == exported(kind, [items[0], *items[2:]], 0)


def test_urls_in_a_list_of_objects_and_an_empty_url():
    assert read(json.dumps({"images": [{"url": A}, {"url": B}]}), field="images.url")[0] == [A, B]
    assert read(f'{{"url": []}}\n{{"url": ""}}\n{{"url": ["{A}", 1]}}') == ([], [1, 2, 3])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ITEMS),
        json.dumps(ITEMS, indent=0),
        json.dumps(ITEMS[:1]) + json.dumps(ITEMS[1:]) + "\n[]\n",
        "\ufeff[" + ",\r\n".join(map(json.dumps, ITEMS)) + "]\r\n",
    ],
    ids=["one line", "indent 0", "appended", "no line for brackets"],
)
def test_an_array_in_any_layout(text):
    assert read(text) == ([item["url"] for item in ITEMS], [])
    assert json.loads(kept(dataset(text))) == ITEMS[::2]


@pytest.mark.parametrize(("indent", "line"), [(None, 1), (2, 3)])
def test_an_array_of_urls(indent, line):
    assert read(json.dumps([A, None, B], indent=indent)) == ([A, B], [line])


@pytest.mark.parametrize("indent", [None, 0])
def test_the_size_of_an_array_that_is_read_whole(monkeypatch, indent):
    monkeypatch.setattr(files, "LONGEST_RECORD_MIB", 1)
    monkeypatch.setattr(objects, "_LONGEST", 2**20)
    assert len(read(json.dumps(ITEMS * 5, indent=indent))[0]) == 15
    with pytest.raises(InputError, match=r"JSON array of over 64 MiB .* JSON Lines"):
        read(json.dumps(ITEMS * 6, indent=indent))


def test_the_size_of_a_url_and_of_a_record(monkeypatch):
    with pytest.raises(ValueError, match="longer than 1 MiB"):
        target_for(A + "x" * 2**20, paths=False)
    monkeypatch.setattr(files, "LONGEST_RECORD_MIB", 1)
    with pytest.raises(InputError, match="line 2 is longer than 1 MiB"):
        read(f"url,text\n{A},{'x' * 2**20}\n")


def test_both_commands_judge_a_table_by_its_urls(scrapy, web):
    site = web.site(rules("Disallow: /*.pdf$"))
    pdf, page = site.url("/x.pdf"), site.url("/a")
    rows = ["file_urls;n\n", f"{page},{pdf};1\n", f"{page};2\n", ";3\n", f"{page},http://;4\n"]
    Path("t.csv").write_text("".join(rows))
    status, out, _ = scrapy("robots", "check", "--urls", "t.csv", "--field", "file_urls")
    verdicts = [line.split()[0] for line in out.splitlines()]
    assert (status, verdicts) == (2, ["allow", "disallow", "allow", "allow"])
    status, _, err = scrapy("robots", "recheck", "t.csv", "--field", "file_urls", "--keep", "k")
    assert (status, 't.csv, line 5: "http://" is not a URL' in err) == (2, True)
    assert Path("k").read_text() == rows[0] + rows[2] + rows[3]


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
        ("data", f"Our pages\nuri;type\n{A};x\n", "--field names the column"),
        ("data.csv", f"{A},x/y\n{B},y/z\n", "Add a header"),
        ("data", f"WARC/1.0\r\nWARC-Target-URI: {A}\r\n\r\n{B}\r\n", "is a WARC file"),
        ("data", "\n<!DOCTYPE html>\n<a href=x>", "is an HTML page"),
        ("data", f"url\n{A}".encode("utf-16"), "not UTF-8"),
        ("data", b"PK\x03\x04", "a spreadsheet or a ZIP archive"),
        ("data", exported(XmlItemExporter, [{"url": A}], 0), "is an XML feed"),
        ("data", f'[{{"url": "{A}"}}', "array is broken .it is cut short"),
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


@pytest.mark.parametrize(
    "title", ["export.csv", "Export.XLSX", "links.zip", '"links.md"', "v1.2", "12.03.2026"]
)
def test_a_title_above_a_list_is_named_and_gets_no_verdict(title):
    assert read(f"{title}\n\n{A}\nb.test/2\n") == ([A, "b.test/2"], [1])


def test_a_list_of_sites_has_no_title_and_a_files_name_is_no_site():
    assert read("a.com\nb.test\n") == (["a.com", "b.test"], [])
    for site in "a.com", "A.co.uk.", "b.test", "127.0.0.1", "bücher.de", "nas.lan", "a.csv/1":
        assert target_for(site, paths=False)
    for name in "export.csv", "report.2026.pdf", "v1.2", "12.03.2026":
        with pytest.raises(ValueError, match="a title or a file's name"):
            target_for(name, paths=False)


@pytest.mark.parametrize("separator", ",;|")
@pytest.mark.parametrize("url", ["x.pdf?x=1", "http://a.test/x.pdf?x=1"])
def test_a_lone_row_with_a_query_and_a_cell_is_not_one_url(url, separator):
    row = f"{url}{separator}pdf"
    with pytest.raises(InputError, match="seems to have columns"):
        read(row)
    assert read(f"url\n{row}") == read(f'"{row}"') == ([row], [])


ENTRIES = {
    "<urlset xmlns='s' xmlns:i='i>'>": "<url><loc>URL</loc><!-- </url> --><i:loc/></url>",
    "<s:urlset>": "<s:url><s:loc><![CDATA[URL]]></s:loc><url>é</url></s:url>",
    "<rss><channel><title>é</title><link>x</link>": "<item><link>URL</link><item/></item>",
    "<feed><id>é</id>": '<entry a="/>"><link rel="self" href="x"/><link href="URL"/></entry>',
}


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16"])
@pytest.mark.parametrize("start", ENTRIES)
def test_a_sitemap_or_a_feed_keeps_its_allowed_entries(start, encoding):
    def document(*urls, encoding="UTF-8"):
        entries = "".join(f"\r\n  {ENTRIES[start].replace('URL', url)}" for url in urls)
        root = start[1:].partition(">")[0].split()[0]
        end = f"\r\n{'<ttl>1</ttl></channel>' * (root == 'rss')}</{root}>\r\n"
        return f'<?xml version="1.0" encoding="{encoding}"?>\n{start}{entries}{end}'.encode(
            encoding
        )

    one = dataset(document(B, A, B, f"{A}/é", encoding=encoding))
    assert kept(one, name="kept.xml") == document(A, f"{A}/é")
    empty, other = dataset(document(), "empty"), dataset(document(A, B), "other")
    assert kept(empty, other, one) == document(A, A, f"{A}/é")


def test_recheck_keeps_a_sitemap_and_names_an_index(web, scrapy):
    def sitemap(*paths, root="urlset", entry="url"):
        entries = "".join(f"<{entry}><loc>{site.url(one)}</loc></{entry}>" for one in paths)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}>{entries}</{root}>'

    site = web.site(rules("Disallow: /shut"))
    Path("in.xml").write_text(sitemap("/1", "/shut", "/2?a&b"))
    assert scrapy("robots", "recheck", "in.xml", "--keep", "out.xml")[0] == 1
    assert Path("out.xml").read_text() == sitemap("/1", "/2?a&amp;b")
    with pytest.raises(InputError, match="only lists other sitemaps"):
        kept(dataset(sitemap("/1", root="sitemapindex", entry="sitemap")))


def test_only_bytes_after_a_sound_gzip_are_overlooked_in_a_sitemap():
    parts = [b"<urlset><url><loc>http://a.test/1", b"</loc></url></urlset>"]
    packed = b"".join(map(gzip.compress, parts))
    for more in b"", bytes(9), b"\n<!-- cached -->":
        assert read(packed + more) == ([A], [])
    for damaged in packed[:-8] + bytes(4) + packed[-4:], packed[:-1]:
        with pytest.raises(InputError, match="damaged gzip"):
            read(damaged)
