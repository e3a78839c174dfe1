"""Decide a batch of requests in one compiled call, pencilling each into a replica of the books."""

from collections.abc import Container
from struct import Struct
from typing import NamedTuple

import numpy as np

from offerpilot.campaign.terms import Candidates
from offerpilot.jit import compiled
from offerpilot.ledger.accounts import hold, record_label
from offerpilot.ledger.layout import LEG
from offerpilot.models.encoding import TERMS
from offerpilot.models.model import Model
from offerpilot.policy import explanation
from offerpilot.policy.constraints import LEGS
from offerpilot.policy.decide import Engine, decide
from offerpilot.policy.records import ALLOWED, BANDIT, NO_OFFER, SESSION, Context


class Worksheet(NamedTuple):
    """A row per request. The caller fills in `sessions`, `rows` and the legs' accounts."""

    sessions: np.ndarray
    rows: np.ndarray
    legs: np.ndarray
    probabilities: np.ndarray
    out_of_reach: np.ndarray
    designs: np.ndarray  # of the offer chosen
    scales: np.ndarray  # this and the next two are the explanation
    halves: np.ndarray
    used: np.ndarray
    # These two are not per request.
    inputs: np.ndarray  # a row in singles, as the trees were trained on; what is too large is infinite
    columns: np.ndarray  # each input's place in the context, or from the end among TERMS

    @classmethod
    def of(cls, model: Model, size: int) -> Worksheet:
        offers, encoder = len(model.campaign.offers), model.encoder
        columns = [*range(len(encoder.features.names)), *(~TERMS.index(name) for name in encoder.terms)]
        return cls(
            np.zeros(size, SESSION),
            np.zeros((size, len(columns))),
            np.zeros((size, LEGS), LEG),
            np.zeros((size, offers)),
            np.zeros((size, offers), bool),
            np.zeros((size, model.terms), np.float32),
            np.zeros((size, explanation.SCALES), "<f4"),
            np.zeros((size, explanation.width(offers)), np.float32),
            np.zeros(size, np.int64),
            np.zeros(len(columns), np.float32),
            np.array(columns, np.float32),
        )

    def memory(self) -> tuple[memoryview, memoryview]:
        """The bytes of the sessions and of the legs, for `fields_of`."""
        return self.sessions.view(np.uint8).data, self.legs.view(np.uint8).data


def fields_of(record: np.dtype, names: Container[str], records: int = 1) -> Struct:
    """Reads these fields of a record, or writes them and clears the rest, in a fifth of numpy's time."""
    codes = {"i": "q", "f": "d"}
    return Struct(
        "".join(codes[record[n].kind] if n in names else "8x" for n in record.names or ()) * records
    )


@compiled
def decide_batch(
    engine: Engine,
    sheet: Worksheet,
    candidates: Candidates,
    accounts: np.ndarray,
    usage: np.ndarray,
    count: int,
    lag: int,
    scale: float,
) -> None:
    """`candidates` has a row per request, or one for them all. `scale` is exact money to the currency."""
    state = engine.state[0]
    state.lag = lag
    for i in range(count):
        session, legs = sheet.sessions[i], sheet.legs[i]
        context = Context(state, session, engine.options, legs, accounts, usage[0])
        for column in range(len(sheet.inputs)):
            sheet.inputs[column] = sheet.rows[i, column]
        decide(engine, context, sheet.inputs, candidates, i % len(candidates.floor))
        if session.mode != BANDIT:
            continue
        for offer in range(len(engine.options)):
            sheet.probabilities[i, offer] = engine.options[offer].probability
            sheet.out_of_reach[i, offer] = engine.options[offer].barred != ALLOWED
        scales = sheet.scales[i]
        sheet.used[i] = explanation.describe(
            engine, context, sheet.inputs, sheet.columns, scales, sheet.halves[i]
        )
        scales[0], scales[1] = scales[0] / scale, scales[1] / scale
        hold(accounts, legs, session.time, session.expires)
        if session.offer != NO_OFFER:
            record_label(usage[0], session.offer)
            for term in range(engine.design.shape[1]):
                sheet.designs[i, term] = engine.design[session.offer, term]
