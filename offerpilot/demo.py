"""`demo`: the whole product on simulated passengers, in a temporary folder."""

import shlex
import signal
import tempfile
from contextlib import closing, suppress
from http.client import HTTPConnection
from typing import Any

import orjson

from offerpilot.errors import InputError
from offerpilot.models.training import train
from offerpilot.progress import progress
from offerpilot.service.runtime.server import serve
from offerpilot.simulation.simulate import check_counts
from offerpilot.simulation.world import Population
from offerpilot.simulation.worlds import WORLDS
from offerpilot.text import format_table, number

DELAY = 20  # check-ins until a passenger answers


def demo(world: str = "points", sessions: int = 4_000, port: int = 0, stay: bool = False) -> None:
    check_counts(sessions, 1)
    chosen = WORLDS[world]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server and the folder go too
    with tempfile.TemporaryDirectory(prefix="offerpilot-") as folder:
        print(f"Training on {chosen.history:,} simulated sessions: {chosen.about}.\n", flush=True)
        training = train(chosen.campaign, chosen.past(0), folder)
        print(training, flush=True)
        with serve(folder, port=port) as url, closing(HTTPConnection(url.removeprefix("http://"))) as server:
            print(f"\nServing. Watch it live at {url}/live\nSending {sessions:,} check-ins.\n", flush=True)
            _check_in(server, chosen.live(0, sessions))
            print(_summary(_call(server, "/status")))
            body = shlex.quote(
                orjson.dumps({"session_id": "try-1", "context": training.model.example}).decode()
            )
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
    columns, outcomes = {name: values.tolist() for name, values in population.contexts.items()}, []
    with progress("Check-ins", len(population)) as bar:
        for i, quantities in enumerate(population.quantities):
            context = {name: values[i] for name, values in columns.items()}
            offer = _call(server, "/offer", {"session_id": f"s{i}", "member_id": f"m{i}", "context": context})
            quantity = int(quantities[population.campaign.offer_index(offer["offer_id"])])
            outcomes.append({"session_id": f"s{i}", "quantity": quantity})
            if len(outcomes) > DELAY:
                _call(server, "/outcome", outcomes.pop(0))
            bar.update()
    for outcome in outcomes:
        _call(server, "/outcome", outcome)


def _summary(status: dict[str, Any]) -> str:
    mix = [
        [name, offer["price"], offer["sessions"], f"{offer['share']:.1%}"]
        for name, offer in status["offers"].items()
    ]
    return (
        f"{format_table([['offer', 'price', 'sessions', 'share'], *mix])}\n\n"
        f"Revenue {status['revenue']:,.2f} from {status['purchases']:,} purchases, "
        f"{status['revenue'] / status['sessions']:,.2f} a session.\n"
        f"PPP {number(status['ppp'])} against a floor of {number(status['floor'])}."
    )
