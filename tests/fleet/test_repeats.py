"""What a job in Redis must not repeat: a POST, and a page that crashes its workers."""

import json
import os
import pickle
import signal

import pytest
from redis import TimeoutError as RedisTimeout
from scrapy import Request

from scrapy_robots_rfc._fleet.job import Job, Report
from scrapy_robots_rfc._fleet.suspects import Suspects
from tests.harness.crawling import crawl
from tests.harness.jobs import KEY, OURS, end_leases, fill, host_queue, left_over, lent, size
from tests.harness.spiders import Recorder
from tests.harness.web import HANG, Reply, in_turn, rules, wait_until


def post(url, **options):
    return Request(url, method="POST", body=b"n=1", **options)


@pytest.fixture
def state(scrapy, server):
    settings = host_queue(server)
    options = [text for name in settings for text in ("-s", f"{name}={settings[name]}")]
    return lambda *args: scrapy("robots", "state", *args, *options)


def set_aside(state):
    return [(one["url"], one["reason"]) for one in json.loads(state("--json")[1])["set_aside"]]


def kill(worker, server):
    worker.kill()
    end_leases(server)


def test_a_post_that_a_killed_worker_sent_waits_for_the_user(web, server, launch, state):
    site = web.site("", {"/order": in_turn(HANG, "ok"), "/page": in_turn(HANG, "ok")})
    waiting = web.site(in_turn(HANG, ""))
    url = site.url("/order")
    fill(server, [post(url), site.url("/page"), post(waiting.url("/"))])
    worker = launch([], host_queue(server))
    wait_until(lambda: len(site.fetched) == 2 and waiting.hits)
    kill(worker, server)

    result = crawl([], host_queue(server), errors=True)
    assert (sorted(site.fetched), waiting.fetched) == (["/order", "/page", "/page"], ["/"])
    [error] = result.logged("ERROR")
    assert f"Set aside <POST {url}>, because its worker died" in error
    assert (result.stats["robotstxt/set_aside"], set_aside(state)) == (1, [(url, "sent")])
    assert "1 request(s) set aside" in crawl([], host_queue(server)).logged("WARNING")[0]

    id_ = error.split()[-1]
    assert f"{id_}  POST {url}" in state(site.host)[1]
    assert id_ not in state(waiting.host)[1]
    assert state("--put-back", "typo")[0] == 2
    assert state("--put-back", id_)[1] == f"Put POST {url} back in {KEY}.\n"
    crawl([], host_queue(server))
    assert (site.fetched.count("/order"), left_over(server)) == (2, [])


def test_scrapy_s_own_retry_of_a_post_stays(web, server):
    site = web.site("", {"/": in_turn(Reply(status=500), "ok")})
    result = crawl([post(site.url("/"))], host_queue(server))
    assert (site.fetched, len(result.ok), left_over(server)) == (["/", "/"], 1, [])


class Orders(Recorder):
    async def parse(self, response):
        if response.url.endswith("/cart"):
            yield post(response.urljoin("/order"), dont_filter=True, meta=response.meta)
            await self.crawler.signals.wait_for(object())


def test_a_page_that_has_made_a_post_does_not_make_it_again(web, server, launch, state):
    site = web.site()
    worker = launch([site.url("/cart")], host_queue(server), Orders)
    wait_until(lambda: "/order" in site.fetched and lent(server) == 1)
    kill(worker, server)
    crawl([], host_queue(server), errors=True)
    assert site.fetched == ["/cart", "/order"]
    assert set_aside(state) == [(site.url("/cart"), "made_unsafe")]


class Posts:
    """As a pipeline or a middleware, it sends a POST for the page /cart."""

    @classmethod
    def from_crawler(cls, crawler):
        (self := cls()).crawler = crawler
        return self

    async def order(self, url):
        if url.endswith("/cart"):
            await self.crawler.engine.download_async(post(url.replace("/cart", "/order")))

    async def process_item(self, item):
        await self.order(item["url"])
        return item

    async def process_request(self, request):
        await self.order(request.url)


class Items(Recorder):
    def parse(self, response):
        yield {"url": response.url}


@pytest.mark.parametrize("place", ["ITEM_PIPELINES", "DOWNLOADER_MIDDLEWARES"])
def test_a_page_is_not_repeated_if_a_post_was_sent_for_it(web, server, launch, state, place):
    site = web.site("", {"/order": in_turn(HANG, "ok"), "/slow": in_turn(HANG, "ok")})
    settings = host_queue(server, **{place: {f"{__name__}.Posts": 543}})
    worker = launch([site.url("/slow")], settings, Items)
    wait_until(lambda: site.fetched)
    fill(server, [site.url("/cart")])
    wait_until(lambda: "/order" in site.fetched)
    kill(worker, server)
    crawl([], settings, Items, errors=True)
    assert (site.fetched.count("/order"), site.fetched.count("/slow")) == (1, 2)
    assert set_aside(state) == [(site.url("/cart"), "made_unsafe")]


def test_a_mark_that_redis_has_lost_in_a_restart_is_written_again(web, server):
    def restart(hit):
        server.client.delete(marks)
        server.client.script_flush()  # by which a worker knows a restart
        wait_until(lambda: server.client.exists(marks), 10)
        seen.extend(server.client.hvals(marks))
        return ""

    marks, seen = f"{KEY}:rfc2:marks", []
    crawl([post(web.site("", {"/": restart}).url("/"))], host_queue(server))
    assert (seen, left_over(server)) == ([b"sent"], [])


def test_a_post_does_not_leave_until_redis_has_marked_it(web, server, monkeypatch):
    site, mark, seen = web.site(), Job.mark, []

    def reply_is_lost_once(job, *args):
        seen.append(list(site.fetched))
        result = mark(job, *args)
        if len(seen) == 1:
            raise RedisTimeout
        return result

    monkeypatch.setattr(Job, "mark", reply_is_lost_once)
    result = crawl([post(site.url("/"))], host_queue(server))
    assert (seen, site.fetched, result.errors, left_over(server)) == ([[], []], ["/"], [], [])


def test_a_worker_that_was_taken_for_dead_leaves_its_post_to_the_next(web, server):
    def meanwhile(hit):
        end_leases(server)
        other = Job(server.client, Recorder(), KEY, pickle)
        taken.extend(other.exchange(Report(wanted=1, as_loan=False)).taken)
        return ""

    site, taken = web.site(meanwhile), []
    result = crawl([post(site.url("/"))], host_queue(server))
    assert (len(taken), site.fetched, result.errors) == (1, [], [])


def test_a_worker_that_was_taken_for_dead_and_gets_its_post_again_sends_it_once(web, server):
    def meanwhile(hit):
        end_leases(server)
        size(server)  # which dismisses the worker
        # A request for another origin has the worker ask again, and so take back its own.
        fill(server, [other.url("/")])
        wait_until(lambda: other.fetched)
        return ""

    site, other = web.site(meanwhile), web.site()
    crawl([post(site.url("/"))], host_queue(server))
    assert (site.fetched, left_over(server)) == (["/"], [])


def test_the_list_shows_no_password_or_control_character(server, state):
    request = post("http://me:secret@a.test/\x1b[2J")
    Job(server.client, Recorder(), KEY, pickle).set_aside(request, "sent")
    for out in state()[1], state("--json")[1], state("--put-back", "all")[1]:
        assert ("a.test" in out, "secret" in out, "\x1b" in out) == (True, False, False)
    assert size(server) == 1


def test_a_push_whose_reply_was_lost_does_not_queue_a_post_again(web, server, monkeypatch):
    job, request = Job(server.client, Recorder(), KEY, pickle), post(web.site().url("/"))
    evalsha = server.client.evalsha

    def lose_the_reply(*call):
        evalsha(*call)
        raise RedisTimeout

    monkeypatch.setattr(server.client, "evalsha", lose_the_reply)
    with pytest.raises(RedisTimeout):
        job.push(request)
    monkeypatch.undo()
    assert fill(server, []).pop().url == request.url
    job.push(request)
    assert size(server) == 0


class Fragile(Recorder):
    def parse(self, response):
        if response.url.endswith("/bomb"):
            os.kill(os.getpid(), signal.SIGKILL)
        self.responses.append(response)


def test_a_page_that_crashes_its_workers_is_set_aside_alone(web, server, launch, state):
    def bomb(hit):
        if (tries := site.fetched.count("/bomb")) < 3:  # the third is alone
            wait_until(lambda: len(site.fetched) == 3 * tries)
        return "ok"

    bystanders = {path: in_turn(HANG, HANG, "ok") for path in ("/p0", "/p1")}
    site = web.site("", {"/bomb": bomb, **bystanders})
    fill(server, [site.url("/p0"), site.url("/bomb"), site.url("/p1")])
    settings = host_queue(server, CONCURRENT_REQUESTS_PER_DOMAIN=8)
    for _ in range(3):
        assert launch([], settings, Fragile).process.wait(60) == -signal.SIGKILL
        end_leases(server)
    last = launch([], settings, Fragile)
    assert last.finish(errors=True)["stats"]["robotstxt/set_aside"] == 1
    assert site.url("/bomb") in last.logged("ERROR")[0]
    assert [site.fetched.count(path) for path in ("/p0", "/bomb", "/p1")] == [3, 3, 3]
    assert (set_aside(state), size(server)) == ([(site.url("/bomb"), "crashes")], 0)


def test_a_request_that_only_waits_is_not_blamed_for_kills(web, server, launch, state):
    site = web.site(rules("Crawl-delay: 200"))
    fill(server, [site.url("/")])
    for kills in range(3):
        worker = launch([], host_queue(server))
        wait_until(lambda: server.client.exists(f"{KEY}:rfc2:marks") if kills else site.hits)  # noqa: B023
        if not kills:
            wait_until(lambda: server.client.keys("robotstxt_rfc:v2:copy:*"))
        worker.kill()
        [(name, _)] = server.client.zrange(f"{OURS}workers", 0, -1, withscores=True)
        server.client.zadd(f"{OURS}workers", {name: 0})
        server.client.delete(f"{OURS}heard")
        assert size(server) == 1
    assert (site.fetched, set_aside(state)) == ([], [])
    assert server.client.hvals(f"{KEY}:rfc2:deaths") == [b"1"]


def test_a_suspect_runs_alone_without_waiting_for_a_slow_host(web, server):
    slow, site, out = web.site(HANG), web.site(), []
    site.pages["/"] = lambda hit: out.append(lent(server)) or ""

    def add_suspect(hit):
        slow.pages["/robots.txt"] = ""
        server.client.hset(f"{KEY}:rfc2:deaths", "1" * 24, 2)
        data = pickle.dumps(Request(site.url("/")).to_dict())
        Job(server.client, Recorder(), KEY, pickle)._run(
            "push", "1" * 24, site.host, site.url(), 0, data
        )
        return HANG

    slow.pages["/robots.txt"] = add_suspect
    result = crawl([slow.url("/")], host_queue(server, ROBOTSTXT_RFC_TIMEOUT=100))
    assert (out, result.ok, left_over(server)) == ([1], [site.url("/"), slow.url("/")], [])


def test_a_worker_waits_three_minutes_for_its_other_requests_and_then_for_the_suspect():
    now, request = 0, Request("http://a.test/")
    suspects = Suspects(lambda: now)
    suspects.add(request, alone=True)
    now = 179
    assert suspects.start_alone(has_others=True) is None
    now = 180
    assert suspects.start_alone(has_others=True) is request
    now = 359
    assert suspects.needs_whole_worker
    now = 360
    assert not suspects.needs_whole_worker
