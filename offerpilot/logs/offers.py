"""Which of the campaign's offers a log's cells name."""

import re
from contextlib import suppress

import numpy as np
import orjson

from offerpilot.campaign import Campaign
from offerpilot.columns.cells import Column
from offerpilot.errors import InputError
from offerpilot.labels import caseless, label
from offerpilot.logs.log import RETIRED
from offerpilot.tables import Labels


class OfferNames:
    """An archive names offers by id, and has an empty cell for no offer. A file may also use `logged_as`."""

    def __init__(self, campaign: Campaign, archived: bool) -> None:
        self._campaign, self._archived, self.no_offer = campaign, archived, len(campaign.offers)
        known = {label(offer.id): index for index, offer in enumerate(campaign.offers)}
        if archived:
            known[""] = self.no_offer
        else:
            known |= {label(o.logged_as): i for i, o in enumerate(campaign.offers) if o.logged_as is not None}
            if campaign.log.no_offer is not None:
                known[label(campaign.log.no_offer)] = self.no_offer
        self._known = {caseless(spelling): index for spelling, index in known.items()}

    def index(self, level: str) -> int:
        """The offer's index, or RETIRED if the campaign does not have it."""
        number = level.replace(",", ".")  # A spreadsheet may write 0.45 as 0,45 or as 45%.
        number = label(number.removesuffix("%").strip() + "e-2" if number.endswith("%") else number)
        return self._known.get(caseless(level), self._known.get(number, RETIRED))

    def shown(self, logged: Labels) -> np.ndarray:
        return np.array([*map(self.index, logged.levels), self.index("")], np.int32)[logged.codes]

    def unknown(self, column: Column, row: int, value: str | None) -> InputError:
        spelt = ", ".join(label(o.id if o.logged_as is None else o.logged_as) for o in self._campaign.offers)
        cause = f"is not one of the campaign's offers ({spelt}); see logged_as, and no_offer under [log]"
        return column.refuse(row, value, cause)

    def eligible(self, lists: Labels, column: Column, logged: Labels) -> np.ndarray:
        """A mask of sessions by offers. An empty cell allows all, and a list may hold retired offers."""
        masks = np.zeros((len(lists.levels) + 1, self.no_offer), bool)
        masks[-1] = True
        for code, cell in enumerate(lists.levels):
            for name in self._listed(cell):
                if 0 <= (index := self.index(name)) < self.no_offer:
                    masks[code, index] = True
                elif index == RETIRED and not self._archived and name not in logged.levels:
                    raise self.unknown(column, int(np.argmax(lists.codes == code)), name)
        return masks[lists.codes]

    def _listed(self, cell: str) -> list[str]:
        """A JSON list, or names between commas, semicolons, bars or spaces."""
        if self.index(cell) != RETIRED:
            return [cell]
        with suppress(ValueError):
            if isinstance(parsed := orjson.loads(cell), list):
                return list(filter(None, map(label, parsed)))
        names = [label(name.strip("'\" ")) for name in re.split("[,;|]", cell.strip("[]{}()"))]
        words = (word for name in names for word in ([name] if self.index(name) != RETIRED else name.split()))
        return list(filter(None, (label(word.strip("'\"")) for word in words)))
