"""What a sidecar does for its archive beyond filling it, which a lone server passes on to its own."""

from collections.abc import Sequence
from os import PathLike
from typing import NamedTuple

from offerpilot.campaign.durations import seconds
from offerpilot.errors import InputError
from offerpilot.files import exists, is_url, without_sheet


class Upkeep(NamedTuple):
    retrain: str | None = None
    history: Sequence[str | PathLike[str]] = ()
    keep_days: int | None = None

    def checked(self) -> Upkeep:
        """Refuse at start what would otherwise fail in a job, a day later."""
        try:
            if self.retrain is not None:
                seconds(self.retrain)
        except ValueError as error:
            raise InputError(f"--retrain: {error}") from None
        if self.history and not self.retrain:
            raise InputError("--history is for retraining, so it needs --retrain")
        for log in map(str, self.history):
            if not (is_url(log) or "*" in log or exists(without_sheet(log)[0])):
                raise InputError(f"--history: there is no {log}")
        if self.keep_days is not None and self.keep_days < 1:
            raise InputError("--keep-days must be at least 1")
        return self

    def options(self) -> list[str]:
        """The same, for a command line."""
        given = [
            ("retrain", self.retrain),
            ("keep-days", self.keep_days),
            *(("history", h) for h in self.history),
        ]
        return [f"--{name}={value}" for name, value in given if value is not None]


NO_UPKEEP = Upkeep()
