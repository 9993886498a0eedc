"""Workers of one job on the virtual clock. The queue is in a real Redis, whose time we supply."""

import json
import time
from functools import partial

from twisted.internet.task import deferLater

from scrapy_robots_rfc._fleet import job
from tests.harness.crawling import Result, forget_hosts, new_crawler, run
from tests.harness.jobs import host_queue


def runner(monkeypatch, tmp_path):
    """Return a function to run crawlers that share a state file and, given a `server`, a job."""
    run_step = job.Job._run

    def run_step_now(self, step, *args):
        return run_step(self, step, *args, json.dumps(divmod(int(time.time() * 1e6), 10**6)))

    script = job.SCRIPT.replace("call('TIME')", "cjson.decode(table.remove(ARGV))")
    monkeypatch.setattr(job, "SCRIPT", script)
    monkeypatch.setattr(job.Job, "_run", run_step_now)

    def run_workers(number, targets, server=None, apart=0, **own):
        """Each worker is given all the targets. They start `apart` seconds after each other."""
        from twisted.internet import reactor

        settings = host_queue(server) if server else {}
        settings |= {"ROBOTSTXT_RFC_REDIS_URL": None, "CONCURRENT_ITEMS": 1}
        settings |= {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db"), **own}
        crawlers = [new_crawler(settings) for _ in range(number)]

        def start(crawler):
            forget_hosts()
            return crawler.crawl(targets=targets)

        starts = [
            partial(deferLater, reactor, n * apart, start, one) for n, one in enumerate(crawlers)
        ]
        records = run(*starts, level="INFO")
        return [Result(crawler, records) for crawler in crawlers]

    return run_workers
