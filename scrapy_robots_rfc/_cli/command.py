"""`scrapy robots`: its options, and the way from an error to an exit status.

Every `scrapy` command imports this module, so the subcommands are imported only when run.
"""

import argparse
import io
import os
import signal
import sys
from functools import partial
from importlib import import_module
from typing import Any

from scrapy.commands import ScrapyCommand

from .terminal import InputError, complain

_SUBCOMMANDS = {
    "check": ("[URL ...] [options]", "Say whether URLs may be fetched, and by which rule"),
    "recheck": ("FILE|- ... [options]", "Say which pages of a stored dataset may still be used"),
    "lint": ("FILE|URL|- ... [options]", "Find lines that are not read as they seem to be meant"),
    "audit": ("LOG|- ... [options]", "Judge the URLs in audit logs again, and sum them up"),
    "state": ("[HOST] [options]", "Show what the state file or Redis holds, or clear a host"),
}


class _Once(argparse.Action):
    """Refuses an option that is given twice, where argparse would silently keep the last value."""

    def __call__(self, parser: Any, given: Any, value: Any, option: str | None = None) -> None:
        if getattr(given, self.dest) is not None:
            raise argparse.ArgumentError(self, "can be given only once")
        setattr(given, self.dest, value)


class Command(ScrapyCommand):
    requires_project = False
    requires_crawler_process = False

    def syntax(self) -> str:
        return "check|recheck|lint|audit|state [options]"

    def short_desc(self) -> str:
        return "Check URLs or a dataset against robots.txt, lint one, or show logs and state"

    def add_options(self, parser: argparse.ArgumentParser) -> None:
        choices = parser.add_subparsers(dest="subcommand", required=True, metavar="SUBCOMMAND")
        check, recheck, lint, audit, state = (
            choices.add_parser(
                name,
                prog=f"scrapy robots {name}",
                usage=f"%(prog)s {usage}",
                help=about,
                description=about,
            )
            for name, (usage, about) in _SUBCOMMANDS.items()
        )
        once = partial(check.add_argument, action=_Once)
        repeatable = partial(check.add_argument, action="append", default=[])
        once("--file", help="judge by this robots.txt, offline; paths are then fine")
        once(
            "--against",
            metavar="OLD",
            help="list only what this older file or URL judges otherwise",
        )
        repeatable(
            "--urls",
            metavar="FILE|URL",
            help="a URL on each line, a sitemap or a sitemap index, gzipped or not; - for stdin",
        )
        repeatable(
            "--agent", metavar="NAME", help="a token, a User-Agent or a,list; repeat it for a table"
        )
        once("--expect", choices=["allow", "disallow"], help="exit 0 only if every URL gets this")
        for_recheck = recheck.add_argument
        for_recheck(
            "--field", action=_Once, metavar="NAME", help="the field or column with the URL (url)"
        )
        for_recheck(
            "--pages", action="store_true", help="fetch the pages too, for their headers and tags"
        )
        for_recheck(
            "--keep", action=_Once, metavar="FILE", help="write the allowed records, unchanged"
        )
        for_recheck(
            "--agent",
            action="append",
            default=[],
            metavar="NAME",
            help="a token, a User-Agent or a,list",
        )
        for subcommand in (check, recheck):
            subcommand.add_argument(
                "--purpose",
                action="append",
                default=[],
                metavar="NAME",
                help="search, ai-input, ai-train or mining: disallow what the site refuses for it",
            )
        for subcommand in (check, recheck, state):
            subcommand.add_argument(
                "--spider",
                action=_Once,
                metavar="NAME",
                help="use this spider's agent and settings",
            )
            subcommand.add_argument(
                "-a",
                action="append",
                default=[],
                metavar="NAME=VALUE",
                help="an argument for --spider",
            )
        lint.add_argument(
            "--ignore", action="append", default=[], metavar="CODE", help="leave out these findings"
        )
        lint.add_argument("--strict", action="store_true", help="exit 1 for advice too")
        for subcommand in (check, recheck, lint):
            subcommand.add_argument(
                "--json", action="store_true", help="a JSON object on each line"
            )
        audit.add_argument("--url", action=_Once, help="tell what the logs say of this one URL")
        form = audit.add_mutually_exclusive_group()
        form.add_argument("--urls", action="store_true", help="print the blocked URLs alone")
        form.add_argument("--json", action="store_true", help="print one JSON object")
        form.add_argument("--html", action=_Once, metavar="FILE", help="write an overview page")
        state.add_argument(
            "--clear", action=_Once, metavar="HOST", help="remove its copies, outage and pause"
        )
        state.add_argument("--json", action="store_true", help="print one JSON object")
        for subcommand in (check, recheck, lint, audit, state):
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
