"""The part of `scrapy robots state` that lists a job's set-aside requests, and puts them back."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Any

from scrapy.utils.misc import load_object

from .._core.options import PREFIX
from .._core.text import describe
from .._fleet.aside import EXPLANATIONS, AsideInspector
from .._fleet.queue import RedisHostQueue
from .._reporting.words import iso_time
from .inputs import quoted
from .project import Project
from .terminal import InputError

Fields = dict[str, Any]

_TIMEOUT = 5.0


def has_queue(project: Project) -> bool:
    try:
        queue = load_object(project.own_settings["SCHEDULER_QUEUE_CLASS"])
    except (ImportError, NameError, TypeError, ValueError):
        return False
    return isinstance(queue, type) and issubclass(queue, RedisHostQueue)


def read(project: Project, spider: str | None, host: str | None) -> list[Fields]:
    with _inspector(project, spider) as inspector:
        return _requests(inspector, host) if inspector else []


def put_back(
    project: Project, spider: str | None, host: str | None, ids: list[str]
) -> list[Fields]:
    with _inspector(project, spider) as inspector:
        if inspector is None:
            raise InputError("no job in Redis is set here; try --spider")
        requests = _requests(inspector, host)
        wanted = {id_.strip().lower() for id_ in ids}
        if unknown := wanted - {"all", *(request["id"] for request in requests)}:
            raise InputError(f"no request with the id {quoted(min(unknown))} is set aside")
        chosen = (request for request in requests if wanted & {"all", request["id"]})
        return [one for one in chosen if inspector.put_back(one["job"], one["id"])]


def listing(requests: list[Fields]) -> Iterator[str]:
    for one in requests:
        yield f"set aside    {one['id']}  {one['method']} {one['url']}"
        yield f"  in {one['job']} at {one['time']}, because {EXPLANATIONS[one['reason']]}"
    if requests:
        yield "To send them: scrapy robots state --put-back ID, or --put-back all"


def put_back_lines(requests: list[Fields]) -> Iterator[str]:
    for one in requests:
        yield f"Put {one['method']} {one['url']} back in {one['job']}."
    if not requests:
        yield "No request is set aside."


def _requests(inspector: AsideInspector, host: str | None) -> list[Fields]:
    return [
        {"job": job, **request._asdict(), "time": iso_time(request.time)}
        for job, request in inspector.read()
        if host in (None, request.host)
    ]


@contextmanager
def _inspector(project: Project, spider: str | None) -> Iterator[AsideInspector | None]:
    """Connect to the queue's server, or else to the store's, which may hold a spider's own job."""
    settings = project.own_settings
    store_url = project.own_settings[PREFIX + "REDIS_URL"]
    if not ((is_ours := has_queue(project)) or store_url):
        yield None
        return
    try:
        from redis import Redis, RedisError

        if is_ours:
            server = import_module("scrapy_redis.connection").from_settings(settings)
        else:
            server = Redis.from_url(store_url, socket_timeout=_TIMEOUT)
        serializer = settings["SCHEDULER_SERIALIZER"] or "pickle"
        serializer = import_module(serializer) if isinstance(serializer, str) else serializer
    except ImportError as error:
        raise InputError(f"cannot read the queue ({describe(error)})") from None
    except (TypeError, ValueError):  # its message may quote the password
        raise InputError("REDIS_URL must look like redis://[user:password@]host:6379/0") from None
    key = settings["SCHEDULER_QUEUE_KEY"] or "%(spider)s:requests"
    try:
        with closing(server):
            yield AsideInspector(server, key, spider, serializer)
    except RedisError as error:
        raise InputError(f"cannot use the queue's Redis ({describe(error)})") from None
