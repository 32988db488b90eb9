"""Slurm's prolog, epilog and health check, which run as root and ask the daemon."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from attrs import asdict, frozen

from fpgaplugin.config import ConfigError
from fpgaplugin.control.client import Client, CommandError
from fpgaplugin.files import write_atomically
from fpgaplugin.frontends.host import gres_conf, renumbering
from fpgaplugin.frontends.host.controller import Controller, SlurmError, expand
from fpgaplugin.frontends.host.requests import Gres, Stock
from fpgaplugin.text import printable

#: What each of the hooks can raise.
FAILURES = CommandError, ConfigError, SlurmError, OSError
# In seconds, for a job's cards to be cleaned.
_PROLOG_PATIENCE = 900.0
# The file that has the line of gres.conf on which each device last was.
_LINES = "lines"


@frozen(kw_only=True)
class Hooks:
    controller: Controller
    #: Raises CommandError if no daemon answers.
    connect: Callable[[], Client]
    gres_conf: Path
    #: Where the task prolog finds each job's variables, in a file named after the job.
    folder: Path

    def prolog(self, job: int, uid: int) -> None:
        with self._draining():
            if not self.controller.state().types or not (indices := self.controller.indices(job)):
                return
            known = self._gres()
            if max(indices) >= len(known):
                raise ConfigError(f"{self.gres_conf} has no FPGA number {max(indices)}")
            with closing(self.connect()) as node:
                self._end_finished_jobs(node)
                known = self._followed(node, known)
                gres = [asdict(known[index]) for index in indices]
                variables = node.ask(
                    dict[str, str], "begin_job", _PROLOG_PATIENCE, job=job, uid=uid, gres=gres
                )
            lines = (f"export {name}={printable(value)}\n" for name, value in variables.items())
            self._write(str(job), "".join(lines))

    def epilog(self, job: int) -> None:
        """If the daemon is away, the next prolog or health check ends the lease."""
        if (self.folder / str(job)).exists():
            (self.folder / str(job)).unlink()
            with suppress(CommandError), closing(self.connect()) as node:
                node.ask(bool, "end_job", job=job)

    def check_health(self) -> None:
        with self._draining():
            if self.controller.state().types:
                known = self._gres()
                with closing(self.connect()) as node:
                    self._end_finished_jobs(node)
                    gres = [*map(asdict, self._followed(node, known))]
                    if obstacles := node.ask(list[str], "obstacles", gres=gres):
                        raise CommandError("; ".join(obstacles))
        self.controller.undrain()

    @contextmanager
    def _draining(self) -> Iterator[None]:
        """Slurm would drain the node for a failed prolog too, but as only a person can undo."""
        try:
            yield
        except FAILURES as error:
            self.controller.drain(" ".join(str(error).split()))
            raise

    def _end_finished_jobs(self, node: Client) -> None:
        # In this order, a job that begins in between is in neither list, or only in Slurm's.
        if leased := node.ask(set[int], "jobs"):
            for job in leased - self.controller.jobs().keys():
                node.ask(bool, "end_job", job=job)
                (self.folder / str(job)).unlink(missing_ok=True)

    def _followed(self, node: Client, listed: list[Gres]) -> list[Gres]:
        # Slurm would keep no other job from a card whose files it does not know.
        if gres_conf.confines_jobs(self.gres_conf):
            return listed
        stock, memo = node.ask(Stock, "stock"), self.folder / _LINES
        before = json.loads(memo.read_text()) if memo.exists() else {}
        present = dict(zip(stock.keys, stock.gres, strict=True))
        followed, lines = renumbering.follow(listed, present, before)
        if lines != before:
            self._write(_LINES, json.dumps(lines))
        return followed

    def _gres(self) -> list[Gres]:
        """The node's FPGAs by Slurm's numbers, which go by what slurmd read when it started."""
        state = self.controller.state()
        listed = gres_conf.read(self.gres_conf, self.controller.node, expand)
        if not listed:
            raise ConfigError(f"{self.gres_conf} has no FPGA of {self.controller.node}")
        found = [g for kind in dict.fromkeys(state.types) for g in listed if kind in ("", g.type)]
        spelt, memo = json.dumps([*map(asdict, found)]), self.folder / "gres"
        started, _, before = (memo.read_text() if memo.exists() else "").partition("\n")
        if started != state.slurmd_started:
            (self.folder / _LINES).unlink(missing_ok=True)
            self._write(memo.name, f"{state.slurmd_started}\n{spelt}")
        elif before != spelt:
            raise ConfigError(f"{self.gres_conf} has changed since slurmd started; restart slurmd")
        return found

    def _write(self, name: str, text: str) -> None:
        os.umask(0o022)  # the task prolog reads it as the job's user
        write_atomically(self.folder / name, text.encode())
