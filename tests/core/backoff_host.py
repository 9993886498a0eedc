"""One host's back-off, played a response at a time."""

from scrapy_robots_rfc._core.backoff import Backoff, Refusal
from scrapy_robots_rfc._core.options import Options


class Host:
    """Each request leaves as soon as back-off lets it, and its response takes `took` seconds.

    With `sent`, the request left at that earlier time, and was in flight meanwhile.
    """

    def __init__(self, answers=50, **options):
        self.backoff, self.options = Backoff(answers), Options(**options)
        self.now = self.last_sent = 0.0

    def refuse(self, page, retry_after=None, status=503, handled=False, took=0.01, sent=None):
        refusal = Refusal(page, status, self._send(took, sent), retry_after, handled)
        return self.backoff.refused(self.now, refusal, self.options)

    def answer(self, page="good", took=0.01, sent=None):
        sent = self._send(took, sent)
        self.backoff.answered(self.now, page, sent)

    def serve(self, pages):
        for _ in range(pages):
            self.answer()

    def crawl(self, refuses, pages, took=0.01):
        """Ask a site for new pages until it has answered so many."""
        while pages:
            page, sent = object(), self._send(0, None)
            if refuses(page, sent):
                self.refuse(page, took=took, sent=sent)
            else:
                self.answer(page, took, sent)
                pages -= 1

    def strike(self, page):
        """Refuse a page while the host works."""
        self.refuse(page)
        self.answer()

    def go_down(self, seconds, pages=("down",), **refusal):
        """Refuse these pages in turn for so long, and return what each refusal led to."""
        until, setbacks = self.now + seconds, []
        while self.now < until:
            setbacks.append(self.refuse(pages[len(setbacks) % len(pages)], **refusal))
        return setbacks

    def waits_for(self, page, **refusal):
        """Refuse a page until that costs it a retry, and return how many seconds that took."""
        self.now = began = max(self.now, self.backoff.not_before(self.last_sent))
        while not self.refuse(page, **refusal).retries_used:
            assert self.now - began < 1000
        return self.now - began

    @property
    def is_slowed(self):
        return self.backoff.is_slowing(self.now)

    @property
    def rate(self):
        """The requests a second that may leave, once any pause is over."""
        later = self.now + 100_000
        gap = self.backoff.not_before(later) - later
        return 1 / gap if gap else float("inf")

    def _send(self, took, sent):
        if sent is None:
            self.now = max(self.now, self.backoff.not_before(self.last_sent)) + 1e-6
            sent = self.last_sent = self.now
        self.now += took
        return sent
