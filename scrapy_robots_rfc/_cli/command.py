"""`scrapy robots`: its options, and the way from an error to an exit status.

Every `scrapy` command imports this module, so the subcommands are imported only when run.
"""

import argparse
import io
import os
import signal
import sys
from importlib import import_module
from typing import Any

from scrapy.commands import ScrapyCommand

from .terminal import InputError, complain, progress

_Options = Any  # a parser, or a group of its options; argparse has no public type for both


class _OnlyOnce(argparse.Action):
    """Rejects an option that is given twice, where argparse would silently keep the last value."""

    def __call__(self, parser: Any, given: Any, value: Any, option: str | None = None) -> None:
        if getattr(given, self.dest) is not None:
            raise argparse.ArgumentError(self, "can be given only once")
        setattr(given, self.dest, value)


def _flag(parser: _Options, name: str, about: str) -> None:
    parser.add_argument(name, action="store_true", help=about)


def _single(parser: _Options, name: str, value: str, about: str) -> None:
    parser.add_argument(name, action=_OnlyOnce, metavar=value, help=about)


def _repeatable(parser: _Options, name: str, value: str, about: str) -> None:
    parser.add_argument(name, action="append", default=[], metavar=value, help=about)


def _purpose_option(parser: _Options) -> None:
    about = "also obey opt-outs of this use: search, ai-input, ai-train or mining"
    _repeatable(parser, "--purpose", "NAME", about)


def _field_option(parser: _Options) -> None:
    _single(parser, "--field", "NAME", "the field or column with the URLs (default: url)")


def _spider_options(parser: _Options) -> None:
    _single(parser, "--spider", "NAME", "use this spider's agent and settings")
    _repeatable(parser, "-a", "NAME=VALUE", "pass an argument to the spider that --spider names")


def _check_options(parser: _Options) -> None:
    about = "use this local robots.txt and not the site's; a URL may then be just a path"
    _single(parser, "--file", "FILE", about)
    about = "list only the verdicts that differ from those of this older robots.txt (file or URL)"
    _single(parser, "--against", "OLD", about)
    about = "read URLs from a list, table, JSON file, sitemap or audit log; - is standard input"
    _repeatable(parser, "--urls", "FILE|URL", about)
    _field_option(parser)
    about = "check as this crawler name or User-Agent; repeat it to compare several"
    _repeatable(parser, "--agent", "NAME", about)
    about = "exit with 0 only if every URL gets this verdict (default: allow)"
    parser.add_argument("--expect", action=_OnlyOnce, choices=["allow", "disallow"], help=about)
    _purpose_option(parser)
    _spider_options(parser)
    _flag(parser, "--json", "print one JSON object on each line")


def _recheck_options(parser: _Options) -> None:
    _field_option(parser)
    parser.add_argument(
        "--pages",
        action=argparse.BooleanOptionalAction,
        help="fetch the pages too, for the opt-outs in their headers and tags; on with a purpose",
    )
    _single(parser, "--keep", "FILE", "copy the records that are still allowed to this file")
    _repeatable(parser, "--agent", "NAME", "check as this crawler name or User-Agent")
    _purpose_option(parser)
    _spider_options(parser)
    _flag(parser, "--json", "print one JSON object on each line")


def _lint_options(parser: _Options) -> None:
    _repeatable(parser, "--ignore", "CODE", "leave out the findings with this code")
    _flag(parser, "--strict", "exit with 1 even if the findings are only advice")
    _flag(parser, "--json", "print one JSON object on each line")


def _audit_options(parser: _Options) -> None:
    _single(parser, "--url", "URL", "print all that the logs hold on this URL")
    form = parser.add_mutually_exclusive_group()
    _flag(form, "--urls", "print only the URLs that were dropped")
    _flag(form, "--json", "print one JSON object")
    _single(form, "--html", "FILE", "write an overview page to this .html file")


def _state_options(parser: _Options) -> None:
    _spider_options(parser)
    about = "forget this host's pause, its robots.txt and any failure to fetch that"
    _single(parser, "--clear", "HOST", about)
    about = "queue again the request that was set aside with this id, or all"
    _repeatable(parser, "--put-back", "ID", about)
    _flag(parser, "--json", "print one JSON object")


# Each is the module of that name beside this one, whose `run` returns the exit status.
_SUBCOMMANDS = {
    "check": ("[URL ...]", "Say whether URLs may be fetched, and by which rule", _check_options),
    "recheck": (
        "FILE|URL|- ...",
        "Say which pages of a stored dataset may still be used",
        _recheck_options,
    ),
    "lint": ("FILE|URL|- ...", "Find mistakes in a robots.txt", _lint_options),
    "audit": ("LOG|- ...", "Sum up audit logs, and verify their verdicts", _audit_options),
    "state": ("[HOST]", "Show what the state file or Redis holds, or clear a host", _state_options),
}


class Command(ScrapyCommand):
    requires_project = False
    requires_crawler_process = False

    def syntax(self) -> str:
        return "check|recheck|lint|audit|state [options]"

    def short_desc(self) -> str:
        return "Check URLs, datasets and robots.txt files; read audit logs and shared state"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        choices = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
        # `Project` reads these, though some subcommands do not offer them.
        parser.set_defaults(spider=None, a=[], agent=[], purpose=[])
        for name, (usage, about, add_own_options) in _SUBCOMMANDS.items():
            subcommand = choices.add_parser(
                name,
                prog=f"scrapy robots {name}",
                usage=f"%(prog)s {usage} [options]",
                help=about,
                description=about,
            )
            add_own_options(subcommand)
            super().add_options(subcommand)

    def run(self, args: list[str], opts: argparse.Namespace) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C may end us at once: nothing is stored
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        subcommand = import_module(f".{opts.subcommand}", __package__)
        try:
            if unknown := [arg for arg in args if arg.startswith("-") and arg != "-"]:
                raise InputError(f"unknown option {unknown[0]}; see --help")
            self.exitcode = subcommand.run(args, opts, self.settings)
            sys.stdout.flush()
        except InputError as error:
            complain(str(error))
            self.exitcode = 2
        except OSError as error:
            # If stdout has failed, Python would report that again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                self.exitcode = 141  # as a shell reports SIGPIPE
            else:
                complain(str(error))
                self.exitcode = 2
        finally:
            progress.erase()
