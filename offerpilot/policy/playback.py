"""Run the serving policy, ledger and learner in memory, for the simulator and the replay."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from offerpilot.campaign.terms import Candidates
from offerpilot.jit import laid_out
from offerpilot.ledger.layout import NO_ACCOUNT, NOTE_FIELDS
from offerpilot.ledger.transfers import Books
from offerpilot.models.model import Model
from offerpilot.policy.checkin import ANY_OFFER, ARRIVAL, CURSOR, SERVED, Output, Script, advance_run
from offerpilot.policy.constraints import LEGS
from offerpilot.policy.constraints.floor import SEGMENT_LEG
from offerpilot.policy.learner import LEAST_SECONDS, MOST_SESSIONS, NOTICE, Learner, Progress
from offerpilot.policy.opening import opening_window
from offerpilot.policy.policy import Policy
from offerpilot.policy.records import NO_STOCK, SESSION, Accounts
from offerpilot.policy.runs import Run
from offerpilot.policy.traffic import Traffic

JOURNAL_NOTICES = 8 * MOST_SESSIONS


@dataclass(frozen=True)
class Stocks:
    """Each session's stock, as a code from 0 or NO_STOCK. Give `left` as logged, or `seats` to count down."""

    code: np.ndarray
    to_come: np.ndarray
    left: np.ndarray | None = None
    seats: np.ndarray | None = None  # per stock


@dataclass(frozen=True)
class Playback:
    served: np.ndarray  # a SERVED record per session
    probabilities: np.ndarray  # [sessions, offers]; what a row lacks of 1 is no offer's
    run: Run
    books: Books


def play(
    model: Model,
    rows: np.ndarray,
    candidates: Candidates,
    quantities: np.ndarray,
    traffic: Traffic,
    *,
    segments: np.ndarray | None = None,
    stocks: Stocks | None = None,
    teaches: np.ndarray | None = None,
    probabilities: bool = False,
    seed: int = 0,
    round_seconds: float = LEAST_SECONDS,
    on_progress: Callable[[int], object] | None = None,
) -> Playback:
    """Serve these sessions, each of which buys `quantities[session, offer]`, up to its cap.

    `rows` come from the model's encoder, and `segments` are codes. The models learn from a session only
    if it gets the offer in `teaches`; the books take every outcome.
    """
    policy, campaign, count = Policy(model, seed), model.campaign, len(rows)
    arrivals = np.zeros(count, ARRIVAL)
    arrivals["time"] = traffic.time
    arrivals["member"] = traffic.member
    arrivals["uniform"] = policy.rng.random(count)
    arrivals["teaches"] = ANY_OFFER if teaches is None else teaches
    arrivals["left"] = NO_STOCK
    arrivals["stock"] = NO_STOCK
    seats = np.zeros(0)
    if stocks:
        arrivals["to_come"] = np.nan_to_num(stocks.to_come)
        if stocks.seats is not None:
            arrivals["stock"], seats = stocks.code, stocks.seats.astype(float)
        elif stocks.left is not None:
            arrivals["left"] = np.where(stocks.code == NO_STOCK, NO_STOCK, stocks.left)
    accounts = _accounts(policy.families, traffic.time, segments, stocks)
    if segments is not None and campaign.constraints.per:
        own = accounts[:, SEGMENT_LEG]
        arrivals["scope"], arrivals["overflow"] = np.maximum(own, 0), own == NO_ACCOUNT

    serving = campaign.serving
    events = traffic.events(quantities.max(1) > 0, serving.offer_seconds + serving.grace_seconds)
    # A transfer's slot is used again once nothing more can happen to it, and the learner has its row.
    slots = int((np.searchsorted(traffic.time, events["time"], "right") - events["session"]).max(initial=0))
    members = int(traffic.member.max(initial=-1)) + 1
    books = Books.empty(
        opening_window(campaign), accounts.max(initial=0) + 1, slots + MOST_SESSIONS, LEGS, members
    )
    arrays = (laid_out(column, float) for column in candidates)
    script = Script(
        arrivals,
        laid_out(rows),
        Candidates(*arrays),
        accounts,
        laid_out(quantities, float),
        events,
        seats,
        float(serving.sticky_seconds),
    )
    out = Output(
        np.zeros(count, SERVED),
        np.zeros((count * probabilities, len(campaign.offers))),
        np.zeros(1, SESSION),
        np.zeros(1, CURSOR),
        np.zeros((len(books.transfers), model.terms), np.float32),
        np.zeros(MOST_SESSIONS, np.int64),
        np.zeros(JOURNAL_NOTICES, NOTICE),
        np.zeros(JOURNAL_NOTICES, np.int64),
    )
    learner = Learner(model, model.posterior, Progress(), seed + 1, round_seconds)
    _serve(policy, learner, books, script, out, on_progress)
    served = out.served
    run = Run(
        traffic.time,
        served["offer"],
        served["price"],
        candidates.list_price,
        candidates.floor,
        candidates.cost,
        served["left"],
        served["units"],
        served["sold"],
        served["sold"] - served["refunded"],
        served["sold_at"],
        segments if campaign.constraints.per else None,
    )
    return Playback(served, out.probabilities, run, books)


def _serve(
    policy: Policy,
    learner: Learner,
    books: Books,
    script: Script,
    out: Output,
    on_progress: Callable[[int], object] | None,
) -> None:
    learner.make_room(int(script.arrivals["scope"].max(initial=0)) + 1)
    arrivals, done, now = script.arrivals, 0, -np.inf
    notes = books.accounts[list(NOTE_FIELDS)][: len(learner.monitors)], learner.monitors[list(NOTE_FIELDS)]
    while now < np.inf:
        now = advance_run(
            policy.engine, books, script, out, learner.next_round(), max(MOST_SESSIONS - learner.fresh, 1)
        )
        session, _, _, offers, notices = out.cursor.item()
        shown = out.offers[:offers]
        new = arrivals[shown]
        usable = (new["teaches"] == ANY_OFFER) | (new["teaches"] == out.served["offer"][shown])
        learner.add(new["time"], new["scope"], out.designs[shown % len(out.designs)], usable)
        learner.hear(out.notices[:notices], out.designs[out.notice_slots[:notices]])
        if session < len(arrivals) and learner.due(now):
            learner.learn(now)
            policy.follow(learner.outlook(now))
            notes[0][:] = notes[1]
        if on_progress:
            on_progress(session - done)
        done = session


def _accounts(
    families: list[Accounts | None], time: np.ndarray, segments: np.ndarray | None, stocks: Stocks | None
) -> np.ndarray:
    """The account of each session's legs, numbered family by family in order of first use."""
    accounts, used = np.full((len(time), len(families)), NO_ACCOUNT), 0
    codes = {"segment": segments, "stock": stocks.code if stocks else None}
    for leg, family in enumerate(families):
        if family and family.per == "campaign":
            accounts[:, leg] = used + (
                time // family.period - time[:1] // family.period if family.period else 0
            )
        elif family and (code := codes[family.per]) is not None:
            known = slice(None) if family.per == "segment" else code != NO_STOCK
            _, first, index = np.unique(code[known], return_index=True, return_inverse=True)
            rank = first.argsort().argsort()[index]
            # Stocks close as others open, so only segments can run out of accounts.
            accounts[known, leg] = np.where(
                (rank < family.most) | (family.per == "stock"), used + rank, NO_ACCOUNT
            )
        used = max(used, accounts[:, leg].max(initial=NO_ACCOUNT) + 1)
    return accounts
