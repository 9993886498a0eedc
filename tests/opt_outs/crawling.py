"""What the crawls in this folder share."""

import json

from tests.harness.web import Reply

TDMREP = "/.well-known/tdmrep.json"
TRAIN = {"ROBOTSTXT_RFC_PURPOSE": "ai-train"}
NOFOLLOW = {"ROBOTSTXT_RFC_OBEY_NOFOLLOW": True}
MISSING = Reply("", 404)


def reserving(*locations):
    return json.dumps([{"location": path, "tdm-reservation": 1} for path in locations])


def site_with(web, robots="", pages=None, **where):
    return web.site(robots, {TDMREP: MISSING, **(pages or {})}, **where)


def pages_of(site):
    return sorted(path for path in site.fetched if path != TDMREP)


def page(*links, robots=None, **headers):
    tag = f'<meta name="robots" content="{robots}">' if robots else ""
    anchors = "".join(f'<a href="{link}">x</a>' for link in links)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply(f"<html><head>{tag}</head><body>{anchors}</body></html>", headers=headers)


def ours(result):
    return {k.removeprefix("robotstxt/"): v for k, v in result.stats.items() if "robotstxt/" in k}
