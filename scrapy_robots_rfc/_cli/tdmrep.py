"""Saying on stderr how each site answered for tdmrep.json."""

from .._admission.events import Listener
from .._admission.owners import Job
from .._core.answers import Answer
from .._core.refresh import OriginRefresh
from .._usage.tdmrep import PATH
from .._wishes.reservations import Reserved
from .terminal import complain


class TdmRepAccount(Listener):
    """Hears a command's jobs for that file."""

    def answered(self, job: Job, answer: Answer, known: OriginRefresh) -> None:
        account = f"unreachable ({answer.problem})" if answer.problem else f"HTTP {answer.status}"
        if answer.body is None:
            account += ", so it reserves nothing"
        elif isinstance(known, Reserved) and known.file.problem:
            account += f", but {known.file.problem}, so it reserves nothing"
        complain(f"{job.origin.name}{PATH}: {account}")
