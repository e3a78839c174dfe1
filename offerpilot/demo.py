"""`demo`: the whole product on simulated passengers, in a temporary folder."""

import shlex
import signal
import tempfile
from collections import deque
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any

import numpy as np
import orjson

from offerpilot.errors import InputError
from offerpilot.models.training import train
from offerpilot.progress import progress
from offerpilot.service.api.openapi import example_request
from offerpilot.service.runtime.server import serve
from offerpilot.simulation.simulate import check_counts
from offerpilot.simulation.world import SEATS, Population
from offerpilot.simulation.worlds import WORLDS
from offerpilot.text import format_table, number

DELAY = 20  # check-ins until a passenger answers
CABINS_FLOOR = {"floor_share": 0.5, "per": "route"}  # that world has none of its own


def demo(world: str = "cabins", sessions: int = 4_000, port: int = 0, stay: bool = False) -> None:
    check_counts(sessions, 1)
    chosen = WORLDS[world]
    campaign = chosen.campaign.changed(**CABINS_FLOOR) if world == "cabins" else chosen.campaign
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server and the folder go too
    with tempfile.TemporaryDirectory(prefix="offerpilot-") as folder:
        print(f"Training on {chosen.history:,} simulated sessions: {chosen.about}.\n", flush=True)
        training = train(campaign, chosen.past(0), folder)
        print(training, flush=True)
        with serve(folder, port=port) as url, closing(HTTPConnection(url.removeprefix("http://"))) as server:
            print(f"\nServing. Watch it live at {url}/live\nSending {sessions:,} check-ins.\n", flush=True)
            population = chosen.live(0, sessions)
            _check_in(server, population)
            print(_summary(_call(server, "/status"), population))
            request = example_request(training.model, "try-1")
            if population.stocks:
                request["stock"] = {"id": "OP-try", "left": 4, "to_come": 60}
            body = shlex.quote(orjson.dumps(request).decode())
            print(f"\nAsk for an offer:\n  curl {url}/offer -H 'content-type: application/json' -d {body}")
            if not stay:
                print("\nStopping. Add --stay to keep the server up for that.", flush=True)
                return
            with suppress(KeyboardInterrupt):
                print(f"\nThe API is described at {url}/docs. Press Ctrl-C to stop.", flush=True)
                signal.pause()


def _call(server: HTTPConnection, path: str, request: dict[str, Any] | None = None) -> dict[str, Any]:
    body = orjson.dumps(request) if request else None
    server.request("POST" if body else "GET", path, body, {"content-type": "application/json"})
    response = server.getresponse()
    answer = orjson.loads(response.read())
    if response.status != 200:
        raise InputError(f"{path} answered {response.status}: {answer['detail']}")
    return answer


def _check_in(server: HTTPConnection, population: Population) -> None:
    """Play check-in's part, and the booking system's: it owns the count of each flight's seats."""
    campaign, stocks = population.campaign, population.stocks
    columns = {name: values.tolist() for name, values in population.contexts.items()}
    flights = columns.get(campaign.log.stock or "", [])
    left = dict(zip(flights, columns.get(SEATS, []), strict=True))
    deciding: deque[tuple[int, int]] = deque()  # each session, and the units that it wants

    def answer(i: int, wanted: int) -> None:
        sold = min(wanted, left[flights[i]]) if stocks else wanted
        _call(server, "/outcome", {"session_id": f"s{i}", "quantity": sold, "unfilled": wanted - sold})
        if stocks:
            left[flights[i]] -= sold

    with progress("Check-ins", len(population)) as bar:
        for i, quantities in enumerate(population.quantities):
            context = {name: columns[name][i] for name in campaign.features.names}
            request: dict[str, Any] = {"session_id": f"s{i}", "member_id": f"m{i}", "context": context}
            if stocks:
                stock = {"id": flights[i], "left": left[flights[i]], "to_come": int(stocks.to_come[i])}
                request |= {"list_price": columns["list_price"][i], "stock": stock}
            if offer_id := _call(server, "/offer", request)["offer_id"]:
                deciding.append((i, int(quantities[campaign.offer_index(offer_id)])))
            if deciding and deciding[0][0] <= i - DELAY:
                answer(*deciding.popleft())
            bar.update()
    for waiting in deciding:
        answer(*waiting)


def _summary(status: dict[str, Any], population: Population) -> str:
    mix = [
        [name, offer["price"], offer["sessions"], f"{offer['share'] or 0:.1%}"]
        for name, offer in status["offers"].items()
    ]
    table = [["offer", "price", "sessions", "share"], *mix]
    if population.stocks:  # each flight has prices of its own
        table = [[name, *rest] for name, _, *rest in table]
        table.append(["no offer", sum(status["no_offers"].values()), ""])
    share = status["floor_share"] and f"{status['floor_share']:.0%} of the list price"
    floor = ", ".join(filter(None, [status["floor"] and number(status["floor"]), share]))
    return (
        f"{format_table(table)}\n\n"
        f"Revenue {status['revenue']:,.2f} from {status['purchases']:,} purchases, "
        f"{status['revenue'] / status['sessions']:,.2f} a session.\n"
        f"PPP {number(status['ppp'])} against a floor of {floor}." + _seats_summary(status, population)
    )


def _seats_summary(status: dict[str, Any], population: Population) -> str:
    """The bandit beside each fixed discount, on the same passengers."""
    if not population.stocks or (seats := population.stocks.seats) is None:
        return ""
    campaign, terms, total = population.campaign, population.candidates, int(seats.sum())
    results = {"the bandit": (status["margin"], status["quantity"])}
    for index, offer_id in enumerate(campaign.offer_ids):
        sold, _ = population.sales(np.full(len(population), index))
        margin = sold @ (terms.price[:, index] - terms.cost) / campaign.scale
        results[f"always {offer_id}"] = margin, int(sold.sum())
    rows = [
        [name, round(margin), f"{sold / total:.1%}", total - sold] for name, (margin, sold) in results.items()
    ]
    return (
        f"\n\n{len(seats):,} flights had {total:,} seats to sell. In one run, on the same passengers:\n\n"
        + format_table([["", "margin", "load factor", "seats flown empty"], *rows])
    )
