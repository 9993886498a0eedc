"""How a dropped request, and a changed robots.txt, are reported to the spider."""

from scrapy.exceptions import IgnoreRequest

#: Signal sent for each dropped request, with the arguments `request` and `error`.
request_forbidden = object()
#: Signal sent when a robots.txt has changed its meaning, with `origin`, `old` and `new`.
robots_changed = object()


class RobotsForbidden(IgnoreRequest):
    """A dropped request. `reason` says why, such as a rule or an unreachable robots.txt."""

    __module__ = "scrapy_robots_rfc"  # Scrapy's stats name an error by its module

    def __init__(
        self,
        reason: str,
        agent: str,
        rule: str | None = None,
        line: int | None = None,
        rule_of: str | None = None,
    ) -> None:
        super().__init__("Forbidden by robots.txt")
        self.reason = reason
        self.agent = agent
        self.rule = rule
        self.line = line
        self.rule_of = rule_of

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.reason, self.agent, self.rule, self.line, self.rule_of)


class Abandoned(IgnoreRequest):
    """A request that no scheduler can take back was still waiting when the crawl closed."""

    def __init__(self) -> None:
        super().__init__("Not sent: the crawl closed while this request waited")
