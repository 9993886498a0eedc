"""What becomes of one URL: the site's ruling, and what the user's options make of it."""

from dataclasses import dataclass
from typing import Literal

from .._rfc.robots import RobotsTxt
from .._rfc.rulings import Ruling, rule_on
from .options import Options

# Each is also the name of the stat that counts it.
Outcome = Literal["allowed", "forbidden", "would_forbid", "overridden", "exempt"]

# The options of one host that admit a delay which the project would drop.
DELAY_OVERRIDES = ("obey_crawl_delay", "max_crawl_delay", "clamp_crawl_delay")


@dataclass(slots=True)
class Decision:
    """A ruling, and whether the request goes on."""

    ruling: Ruling
    outcome: Outcome
    delay: float = 0.0  # what enforcing keeps for this agent
    override: str | None = None  # the option that let it through


def decide(
    options: Options, robots: RobotsTxt | None, tokens: tuple[str, ...], url: str
) -> Decision:
    """Judge a URL. `robots` is None if robots.txt is unreachable and there is no copy."""
    ruling = rule_on(robots, tokens, url, options.delay_limit)
    asked = ruling.crawl_delay or 0.0
    delay = options.delay_for(asked)
    override = None
    if ruling.reason is None:
        override = _raised_limit(options, asked) if asked else None
        return Decision(ruling, "overridden" if override else "allowed", delay, override)
    if ruling.reason == "unreachable":
        override = "unreachable" if options.unreachable == "allow" else None
    elif ruling.reason != "crawl_delay" and not options.obey_rules:
        if options.delay_limit is not None and asked > options.delay_limit:
            ruling.reason = "crawl_delay"  # leave to skip the rules is no leave to skip the pace
        else:
            override = "obey_rules"
    if override:
        return Decision(ruling, "overridden", delay, override)
    return refuse(options, ruling, delay)


def refuse(options: Options, ruling: Ruling, delay: float = 0.0) -> Decision:
    return Decision(ruling, "forbidden" if options.enforces else "would_forbid", delay)


def _raised_limit(options: Options, asked: float) -> str | None:
    """Name the host's own option that admits a delay which the project would drop."""
    usual = options.project.delay_limit if options.project else None
    if usual is None or asked <= usual:
        return None
    if not options.obey_crawl_delay:
        return "obey_crawl_delay"
    return "max_crawl_delay" if asked <= options.max_crawl_delay else "clamp_crawl_delay"
