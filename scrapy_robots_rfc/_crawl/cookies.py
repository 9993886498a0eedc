"""The cookies of one chain of redirects: some sites show nothing until theirs comes back."""

from scrapy import Request
from scrapy.http import Response
from scrapy.http.cookies import CookieJar


class ChainCookies:
    """A jar that lasts for one attempt, and has nothing in common with the spider's."""

    _jar: CookieJar | None = None

    def keep(self, url: str, response: Response) -> None:
        if b"Set-Cookie" in response.headers:
            self._jar = CookieJar() if self._jar is None else self._jar
            self._jar.extract_cookies(response, Request(url))

    def header_for(self, url: str) -> bytes | None:
        if self._jar is None:
            return None
        self._jar.add_cookie_header(request := Request(url))
        return request.headers.get("Cookie")
