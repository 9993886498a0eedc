"""Audit logs of made-up crawls, of any size. Every record in them reproduces."""

import base64
import hashlib
import json
import random
from datetime import datetime, timedelta, timezone

START = datetime(2026, 3, 2, 6, tzinfo=timezone.utc)


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Run:
    """The records of one run. Its `time` moves only when the caller moves it."""

    def __init__(self, spider, day=0):
        self.id, self.time = f"{spider}-{day}", START + timedelta(days=day)
        self.lines, self._files, self._written = [], {}, set()
        self.add("run", spider=spider)

    def add(self, kind, **fields):
        head = {"v": 2, "type": kind, "run": self.id, "time": self.time.isoformat()}
        self.lines.append(json.dumps(head | fields) + "\n")

    def robots(self, host, text=None, error=None, source="site"):
        digest = None if text is None else _digest(text)
        fields = {"status": None if error else 200 if digest else 404, "error": error}
        if digest and digest not in self._written:
            self._written.add(digest)
            fields["body"] = base64.b64encode(text.encode()).decode()
        origin, self._files[host] = f"https://{host}", (text, digest)
        self.add("robots", origin=origin, url=origin, source=source, sha256=digest, **fields)

    def change(self, host, old, seen):
        """Record that the file which `robots` has just recorded took the place of `old`."""
        body = base64.b64encode(old.encode()).decode()
        files = {"old": _digest(old), "new": self._files[host][1], "body": body}
        self.add(
            "change", origin=f"https://{host}", agents=["AcmeBot"], seen=seen.isoformat(), **files
        )

    def drop(self, host, path, reason="rule", **more):
        text, digest = self._files[host]
        rule = f"Disallow: {path}" if reason == "rule" else None
        line = rule and text.split("\n").index(rule) + 1
        verdict = {"verdict": "disallow", "reason": reason, "rule": rule, "line": line}
        terms = {"agent": "AcmeBot", "sha256": digest, "max_crawl_delay": 300, **more}
        self.add("request", url=f"https://{host}{path}{len(self.lines)}", **verdict, **terms)

    def pause(self, host, seconds, status=429, dropping=None):
        answer = {"url": f"https://{host}/", "status": status, "retry_after": seconds}
        self.add("backoff", host=host, **answer, pause=seconds, dropping=dropping)

    def save(self, folder):
        path = folder / f"{self.id}.jsonl"
        path.write_text("".join(self.lines))
        return path


def fleet(folder, hosts=60, days=21, drops=12):
    """Write the daily logs of six spiders. A few sites change their file, throttle or go down."""
    chance = random.Random(1)
    words = ["shop", "books", "garden", "tools", "market", "outlet", "sport", "toys", "audio"]
    towns = ["north", "harbour", "city", "valley", "corner", "daily", "union"]
    names = [f"{towns[n % 7]}-{words[n % 9]}{n // 63 or ''}.example" for n in range(hosts)]
    spiders = ["prices", "catalogue", "reviews", "stock", "offers", "stores"]
    store = {}  # as a state file has it, by host: the file, the one before, and when it changed
    for day in range(days):
        for first, spider in enumerate(spiders):
            run = Run(spider, day)
            for number in range(first, hosts, len(spiders)):
                run.time += timedelta(seconds=5)
                _visit(run, names[number], number % 60, day / days, drops, chance, store)
            yield run.save(folder)


def _visit(run, host, kind, progress, drops, chance, store):
    if (kind == 7 and 0.2 < progress < 0.35) or (kind == 20 and progress > 0.85):
        run.robots(host, error="HTTP 503" if kind == 7 else "TimeoutError: no answer in 30 s")
        for _ in range(round(chance.uniform(4, 7) * drops)):
            run.drop(host, "/", "unreachable")
        return
    paths = ["/cart/", "/account/", "/search?"]
    paths += ["/p/"] * (kind == 0 and progress > 0.6) + ["/reviews/"] * (
        kind == 14 and progress > 0.4
    )
    lines = [f"# {host}", "User-agent: *", *(f"Disallow: {path}" for path in paths)]
    lines += [f"Crawl-delay: {10 if progress > 0.75 else 2}"] * (kind == 9)
    lines += ["", f"Sitemap: https://{host}/sitemap.xml"]
    lines += ["", "User-agent: OtherBot", "Disallow: /"] * (kind == 5 and progress > 0.5)
    run.robots(host, text := "\n".join(lines) + "\n")
    if (latest := store.setdefault(host, (text, None, None))[0]) != text and kind != 5:
        store[host] = text, latest, run.time
    _, old, seen = store[host]
    if old and run.time - seen <= timedelta(days=7):
        run.change(host, old, seen)
    for _ in range(round(chance.uniform(0.5, 1.5) * drops * 8 / (kind + 4))):
        run.drop(host, chance.choice(paths[kind % 3 : 3]))
    for _ in range(
        round(chance.uniform(0.8, 1.2) * drops * (30 if kind == 0 else 5)) * len(paths[3:])
    ):
        run.drop(host, paths[3])
    if kind in (3, 10, 17, 31) and chance.random() < 3 / kind:
        run.pause(host, chance.choice([30, 60, 120, 240]), 503 if kind == 17 else 429)
    if kind == 10 and 0.5 < progress < 0.55:
        run.pause(host, 900, dropping=900)
        for _ in range(round(9 * drops)):
            run.drop(host, "/", "backoff")
