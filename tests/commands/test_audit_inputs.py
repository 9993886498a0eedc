"""`scrapy robots audit` on many logs, and on each version of the format."""

import base64
import gzip
import hashlib
import json
from pathlib import Path

import pytest

LOG = Path(__file__).with_name("audit-v1.jsonl").read_bytes()
AS_VERSION_2 = LOG.replace(b'"v": 1', b'"v": 2')


def test_many_logs_are_summed_up(scrapy, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(AS_VERSION_2.replace(b'"run": "5f', b'"run": "a0'))
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(LOG.replace(b'"run": "5f', b'"run": "b0')))
    status, out, _ = scrapy("robots", "audit", "a.jsonl", "b.jsonl.gz", "-", stdin=LOG)
    assert out.splitlines() == [
        "robots.txt answers: 6. Requests: 6 dropped, 3 exempt, 3 recorded as allowed.",
        " dropped  host    reason       rule",
        "       3  a.test  rule         Disallow: /shut (line 2)",
        "       3  c.test  unreachable  robots.txt is unreachable",
        "All records reproduce.",
    ]
    assert status == 0


@pytest.mark.parametrize(
    "names", [["log", "./log", "log.gz"], ["early", "log"], ["log", "early"], ["twice"]], ids=str
)
def test_a_run_counts_once_however_often_it_is_named(scrapy, tmp_path, names):
    early = b"".join(LOG.splitlines(keepends=True)[:3])
    copies = {"log": LOG, "log.gz": gzip.compress(LOG), "early": early, "twice": LOG + LOG}
    for name, content in copies.items():
        (tmp_path / name).write_bytes(content)
    status, out, err = scrapy("robots", "audit", *names)
    assert out.startswith("robots.txt answers: 2. Requests: 2 dropped, 1 exempt, 1 recorded as")
    assert (status, "each is counted once" in err) == (0, True)
    assert len(scrapy("robots", "audit", "--urls", *names)[1].split()) == 2


def test_the_parts_of_a_rotated_log_and_a_whole_copy_of_a_cut_one_count(scrapy, tmp_path):
    lines = LOG.splitlines(keepends=True)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(LOG)[:-4])
    (tmp_path / "1").write_bytes(b"".join(lines[:4]))
    (tmp_path / "2").write_bytes(b"".join(lines[4:]))
    out = scrapy("robots", "audit", "cut.gz", "1", "2", "./2")[1]
    assert out.startswith("robots.txt answers: 2. Requests: 2 dropped, 1 exempt, 1 recorded as")


def test_a_log_that_cannot_be_read_does_not_stop_the_rest(scrapy, tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(LOG)[:-9])
    status, out, err = scrapy("robots", "audit", "cut.gz", "missing", "-", stdin=LOG)
    assert (status, "2 dropped" in out) == (2, True)
    assert out.endswith("Logs that could not be read, and are left out: 2.\n")
    assert "cut.gz is a damaged gzip file" in err


def test_json(scrapy):
    stdin = gzip.compress(LOG.replace(b'"line": 2', b'"line": 1'))
    status, out, _ = scrapy("robots", "audit", "--json", "-", stdin=stdin)
    result = json.loads(out)
    [failure] = result.pop("failures")
    assert (status, failure["file"], failure["line"]) == (1, "standard input", 3)
    row = {"verdict": "disallow", "count": 1}
    assert result == {
        "ok": False,
        "logs": ["standard input"],
        "unread": [],
        "answers": 2,
        "pauses": 0,
        "requests": {"allow": 1, "exempt": 1, "disallow": 2, "would_disallow": 0},
        "by_delay": [],
        "by_run": [],
        "throttled": [],
        "by_rule": [
            {**row, "host": "a.test", "reason": "rule", "rule": "Disallow: /shut", "line": 1},
            {**row, "host": "c.test", "reason": "unreachable", "rule": None, "line": None},
        ],
        "notes": [],
    }


def allowed_by(body, version, origin="https://a.test"):
    """Return a log which says that `body` allowed /shut."""
    _, robots, _, request = map(json.loads, LOG.splitlines()[:4])
    both = {"v": version, "sha256": hashlib.sha256(body).hexdigest()}
    robots |= {**both, "origin": origin, "body": base64.b64encode(body).decode()}
    request |= {**both, "url": origin + "/shut"}
    return f"{json.dumps(robots)}\n{json.dumps(request)}\n".encode()


LISTED = b"User-agent: OtherBot, AcmeBot\nDisallow: /shut\n"


@pytest.mark.parametrize(
    ("body", "version", "status", "last"),
    [
        (LISTED, 1, 0, "All other records reproduce."),
        (LISTED, 2, 1, "Records that do not reproduce: 1."),
        (b"User-agent: AcmeBot\nDisallow: /shut\n", 1, 1, "Records that do not reproduce: 1."),
    ],
)
def test_only_version_1_is_excused_by_a_new_reading(scrapy, body, version, status, last):
    code, out, _ = scrapy("robots", "audit", "-", stdin=allowed_by(body, version))
    assert (code, out.splitlines()[-1]) == (status, last)
    assert out.startswith("standard input:2: note: ") is (status == 0)


def test_version_1_kept_a_copy_for_a_host_with_a_final_dot(scrapy):
    log = allowed_by(b"User-agent: *\nDisallow: /x\n", 1, "https://a.test.")
    assert scrapy("robots", "audit", "-", stdin=log)[0] == 0


@pytest.mark.parametrize(("agent", "status"), [("one", 0), ("two", 1)])
def test_a_verdict_follows_from_its_own_agents_copy(scrapy, agent, status):
    ours, request = map(json.loads, allowed_by(b"User-agent: *\nDisallow: /x\n", 4).splitlines())
    theirs = json.loads(allowed_by(b"User-agent: *\nDisallow: /\n", 4).splitlines()[0])
    pairs = (ours, "one"), (theirs, "two"), (request, agent)
    log = "\n".join(json.dumps(record | {"fetched_as": name}) for record, name in pairs)
    assert scrapy("robots", "audit", "-", stdin=log.encode())[0] == status
