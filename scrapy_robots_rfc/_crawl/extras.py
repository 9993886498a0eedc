"""The middlewares that a crawl has only if a setting asks for them."""

from collections.abc import Iterator

from scrapy.settings import BaseSettings

from .._core.options import OptionsByHost
from .config import PREFIX, read_options
from .values import SetupError

# Set by our commands, whose own requests serve no purpose of the project's.
LEFT_OUT = "_ROBOTSTXT_RFC_NO_EXTRAS"

_MODULE = "scrapy_robots_rfc._wishes.middlewares."
# By the options that need it: the setting, the class and its number.
_EXTRAS = {
    # It sees a response decompressed, and after redirects and retries.
    ("purpose", "obey_nofollow", "obey_visit_time"): (
        "DOWNLOADER_MIDDLEWARES",
        _MODULE + "WishesMiddleware",
        110,
    ),
    # It sees a request once that has its Referer.
    ("obey_nofollow",): ("SPIDER_MIDDLEWARES", _MODULE + "NofollowMiddleware", 650),
}


def install_extras(settings: BaseSettings) -> None:
    for _, name, path, number in _needed(settings, read_options(settings)):
        settings.set(
            name, {path: number, **settings.getdict(name)}, settings.getpriority(name) or 0
        )


def check_extras(settings: BaseSettings, options: OptionsByHost) -> None:
    """Stop a crawl in which a setting would be ignored in silence."""
    for option, name, path, _ in _needed(settings, options):
        if settings.getdict(name).get(path) is None:
            raise SetupError(
                f"{PREFIX}{option.upper()} needs {path} in {name}. Do not disable it, and give"
                " scrapy_robots_rfc.Addon a higher number than an add-on that changes either."
            )


def _needed(settings: BaseSettings, options: OptionsByHost) -> Iterator[tuple[str, str, str, int]]:
    for wanted_by, extra in _EXTRAS.items():
        option = next(filter(options.anywhere, wanted_by), None)
        if option and not settings.getbool(LEFT_OUT):
            yield option, *extra
