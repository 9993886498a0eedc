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

from .terminal import InputError, complain, progress

_SUBCOMMANDS = {
    "check": ("[URL ...] [options]", "Say whether URLs may be fetched, and by which rule"),
    "recheck": ("FILE|- ... [options]", "Say which pages of a stored dataset may still be used"),
    "lint": ("FILE|URL|- ... [options]", "Find mistakes in a robots.txt"),
    "audit": ("LOG|- ... [options]", "Sum up audit logs, and verify their verdicts"),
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
        return "Check URLs, datasets and robots.txt files; read audit logs and shared state"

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
        once(
            "--file",
            help="use this local robots.txt and not the site's; a URL may then be just a path",
        )
        once(
            "--against",
            metavar="OLD",
            help="list only the verdicts that differ from those of this older robots.txt (a"
            " file or a URL)",
        )
        repeatable(
            "--urls",
            metavar="FILE|URL",
            help="read URLs from a list with one on each line, a sitemap or a feed; - is"
            " standard input",
        )
        repeatable(
            "--agent",
            metavar="NAME",
            help="check as this crawler name or User-Agent; repeat it to compare several",
        )
        once(
            "--expect",
            choices=["allow", "disallow"],
            help="exit with 0 only if every URL gets this verdict (default: allow)",
        )
        for_recheck = recheck.add_argument
        for_recheck(
            "--field",
            action=_Once,
            metavar="NAME",
            help="the field or column with the URL (default: url)",
        )
        for_recheck(
            "--pages",
            action="store_true",
            help="fetch the pages too, to find opt-outs in their headers and meta tags",
        )
        for_recheck(
            "--keep",
            action=_Once,
            metavar="FILE",
            help="copy the records that are still allowed to this file",
        )
        for_recheck(
            "--agent",
            action="append",
            default=[],
            metavar="NAME",
            help="check as this crawler name or User-Agent",
        )
        for subcommand in (check, recheck):
            subcommand.add_argument(
                "--purpose",
                action="append",
                default=[],
                metavar="NAME",
                help="also obey opt-outs of this use: search, ai-input, ai-train or mining",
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
                help="pass an argument to the spider that --spider names",
            )
        lint.add_argument(
            "--ignore",
            action="append",
            default=[],
            metavar="CODE",
            help="leave out the findings with this code",
        )
        lint.add_argument(
            "--strict", action="store_true", help="exit with 1 even if the findings are only advice"
        )
        for subcommand in (check, recheck, lint):
            subcommand.add_argument(
                "--json", action="store_true", help="print one JSON object on each line"
            )
        audit.add_argument("--url", action=_Once, help="print all that the logs hold on this URL")
        form = audit.add_mutually_exclusive_group()
        form.add_argument(
            "--urls", action="store_true", help="print only the URLs that were dropped"
        )
        form.add_argument("--json", action="store_true", help="print one JSON object")
        form.add_argument(
            "--html", action=_Once, metavar="FILE", help="write an overview page to this .html file"
        )
        state.add_argument(
            "--clear",
            action=_Once,
            metavar="HOST",
            help="forget this host's pause, its robots.txt and any failure to fetch that",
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
        finally:
            progress.erase()
