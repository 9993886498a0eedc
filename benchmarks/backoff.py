"""Sites that answer 429 or 503, at full size. Needs Linux."""

from cases import main

from tests.backoff.sites import Outage, TokenBucket, refusal

CRAWLERS = {
    "this add-on": {},
    "stock Scrapy": {"ADDONS": {}},
    "stock Scrapy with AutoThrottle": {"ADDONS": {}, "AUTOTHROTTLE_ENABLED": True},
}
PATIENCE = 1800
LATENCY = 0.05


def token_bucket(bench):
    """500 URLs behind a limiter of 5 requests a second, in bursts of 5, with no Retry-After."""
    runs = {}
    for name, settings in CRAWLERS.items():  # side by side, as they mostly wait
        limiter = TokenBucket(5, LATENCY)
        runs[name] = limiter, bench.launch(bench.crowd.site("", {"*": limiter}).urls(500), settings)
    for name, (limiter, run) in runs.items():
        result = run.finish(PATIENCE, errors=True)
        seconds, refused = result["stats"]["elapsed_time_seconds"], len(limiter.refused)
        sent = refused + len(limiter.served)
        yield (
            f"{name}: {500 - len(result['ok'])} lost, {refused} of {sent} refused"
            f" ({refused / sent:.1%}), {seconds:.0f} s, {len(result['ok']) / seconds / 5:.0%} of"
            " the limiter's rate"
        )


def outage(bench):
    """200 URLs on a host whose pages all answer 503 for 60 s."""
    pages = Outage(60, refusal(status=503, after=LATENCY))
    result = bench.launch(bench.crowd.site("", {"*": pages}).urls(200)).finish(PATIENCE, True)
    in_flight = sum(hit.time - pages.refused[0].time < LATENCY for hit in pages.refused)
    yield (
        f"{200 - len(result['ok'])} lost, {len(pages.refused) - in_flight} refused after the"
        f" {in_flight} in flight, done in {result['stats']['elapsed_time_seconds']:.0f} s"
    )


def dead_host(bench):
    """10,000 URLs on a host whose pages answer 503 for good."""
    site = bench.crowd.site("", {"*": refusal(status=503, after=LATENCY)})
    result = bench.launch(site.urls(10_000)).finish(PATIENCE, errors=True)
    dropped = list(result["failed"].values()).count("backoff")
    seconds = result["stats"]["elapsed_time_seconds"]
    yield f"{len(site.fetched)} requests sent, {dropped} dropped, done in {seconds:.0f} s"


if __name__ == "__main__":
    main(__doc__, token_bucket, outage, dead_host)
