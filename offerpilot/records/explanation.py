"""A session's explanation, in plain words."""

import math
from dataclasses import dataclass
from typing import Any

from offerpilot.reports import Page, Result, Section
from offerpilot.text import cell, number

REASONS = {
    "thompson": "The bandit was free to choose. It draws each offer as often as it is likely to be the best.",
    "usage_floor": "This offer was due: it had to be shown to keep its minimum share.",
    "escrow": "Too little had been earned above the floor to cover the sale of a cheaper offer.",
    "guardrail": "A cheaper offer was ruled out, since it would have taken recent sessions under the floor.",
    "window_risk": "Offers under the floor were paused, since too many windows had been under it.",
    "budget": "The discount budget held back at least one offer.",
    "unit_cost": "At least one offer was ruled out, since its price was under the unit cost.",
    "bid_price": "A unit was worth more kept for those still to come than sold at a lower price.",
    "sold_out": "There was nothing left to sell.",
    "closed": "Sales of this stock had closed.",
    "eligible": "The caller's list of eligible offers left no choice.",
    "repeat": "The member already had this offer, and a member who returns sees the same one.",
    "fallback": "The books were out of reach or the service was overloaded, so it made the safest offer.",
    "control": "The session was in the control group, which sees the baseline offer.",
    "holdout": "The session was in the holdout, which always sees the baseline offer.",
    "shadow": "The campaign was in shadow, where everyone sees the baseline offer.",
}
TERMS = {
    "list_price": "List price",
    "unit_cost": "Unit cost",
    "max_quantity": "Most units",
    "stock": "Stock",
    "stock_left": "Units left",
    "stock_to_come": "Sessions to come",
    "bid_price": "Worth of a unit if kept",
}
HOW_TO_READ = (
    "Margin is the chance of a purchase times its units times the price less any cost. Score is that margin "
    "less what each constraint charged. A negative charge favours the offer. Predictions keep three digits."
)


@dataclass(frozen=True, repr=False)
class SessionExplanation(Result):
    """Why one session got its offer, and what came of it."""

    facts: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        page = self.page()
        return {"summary": f"{page.answer} {page.detail}", **self.facts}

    def rows(self) -> list[dict[str, Any]]:
        return self.facts["offers"]

    def page(self) -> Page:
        facts = self.facts
        shown = "got no offer" if facts["offer_id"] is None else f"was shown {facts['offer_id']}"
        price = f", at {number(facts['price'])} a unit" if facts["price"] else ""
        about = {"Time": facts["time"], "Campaign": facts["campaign"], "Member": facts["member_id"]}
        about |= {"Group": facts["group"], "Model": facts["model_version"], "Reason": facts["reason"]}
        about |= {title: facts[name] for name, title in TERMS.items()}
        sections = self._offers(), self._features(), self._sequel()
        return Page(
            "Why this offer?",
            f"Session {facts['session_id']} {shown}{price}.",
            " ".join(filter(None, [REASONS.get(facts["reason"]), *self._particulars()])),
            {title: value for title, value in about.items() if value is not None},
            notes=self._notes(),
            sections=[section for section in sections if section.table and len(section.table) > 1],
        )

    @property
    def _valued(self) -> list[dict[str, Any]]:
        return [offer for offer in self.facts["offers"] if "margin" in offer]

    def _particulars(self) -> list[str]:
        facts, sentences = self.facts, []
        choices = [offer for offer in self._valued if offer["eligible"] and not offer["ruled_out_by"]]
        if choices and facts["offer_id"] is None:
            best = max(choices, key=_score)
            sentences.append(
                f"No offer scores 0, and the best offer, {best['offer_id']}, scored {_score(best):.3g}."
            )
        elif len(choices) > 1:
            richest, best = max(choices, key=lambda offer: offer["margin"]), max(choices, key=_score)
            sentence = f"Of the offers allowed, {richest['offer_id']} was expected to earn the most"
            if best is not richest:
                gaps = {
                    name: charge - best["charges"].get(name, 0) for name, charge in richest["charges"].items()
                }
                gaps = {name: -charge for name, charge in best["charges"].items()} | gaps
                sentence += f", but the {max(gaps, key=lambda name: gaps[name])} put {best['offer_id']} ahead"
            sentences.append(sentence + ".")
        if facts["propensity"] is not None and facts["propensity"] < 1:
            sentences.append(f"The chance of this result was {_percent(facts['propensity'])}.")
        if facts["shadow_offer_id"]:
            sentences.append(f"The bandit would have shown {facts['shadow_offer_id']}.")
        if facts["conversion"] and not self._valued:
            sentences.append(f"The model put the chance of a purchase at {_percent(facts['conversion'])}.")
        return sentences

    def _offers(self) -> Section:
        offers = self.facts["offers"]
        if not self._valued:
            rows = [[offer["offer_id"], _percent(offer["probability"])] for offer in offers]
            return Section("Each offer", table=[["offer", "chance shown"], *rows] if len(rows) > 1 else None)
        charged = list(dict.fromkeys(name for offer in offers for name in offer["charges"]))
        table: list[list[Any]] = [
            ["offer", "price", "buys", "units", "margin", *charged, "score", "chance shown"]
        ]
        for offer in offers:
            figures = [_percent(offer["conversion"]), offer["quantity"], offer["margin"]]
            figures += [*(offer["charges"].get(name, 0) for name in charged), float(f"{_score(offer):.3g}")]
            chance = _percent(offer["probability"]) if offer["eligible"] else "not eligible"
            if offer["ruled_out_by"]:
                figures[-1] = ""
                chance = chance if offer["probability"] else f"ruled out by the {offer['ruled_out_by']}"
            figures = figures if offer["quantity"] else [""] * len(figures)
            table.append([offer["offer_id"], offer["price"], *figures, chance])
        chosen = [row for row, offer in enumerate(offers) if offer["offer_id"] == self.facts["offer_id"]]
        return Section("Each offer, as the policy saw it", table=table, highlight=chosen)

    def _features(self) -> Section:
        if not (features := self.facts["features"]):
            rows = [[name, _value(value)] for name, value in self.facts["context"].items()]
            return Section("The request's context", table=[["field", "value"], *rows])
        rows = [
            [each["name"], _value(each["value"]), f"x {math.exp(each['effect']):.2f}"] for each in features
        ]
        return Section(
            "The features that mattered most", table=[["feature", "value", "odds of buying"], *rows]
        )

    def _sequel(self) -> Section:
        rows = [
            [_happening(e), e["time"], e["quantity"], f"{e['revenue']:,.2f}"] for e in self.facts["events"]
        ]
        return Section("What followed", table=[["event", "time", "units", "amount"], *rows])

    def _notes(self) -> list[str]:
        if self.facts["forgotten"]:
            return ["The member was forgotten, and with them the features and the policy's figures."]
        if self.facts["group"] is None:
            return ["The decision itself was not found, so this is from its outcome alone."]
        return [HOW_TO_READ] if self._valued else []


def _score(offer: dict[str, Any]) -> float:
    return offer["margin"] - sum(offer["charges"].values())


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _value(value: object) -> str:
    return "missing" if value is None else cell(value)


def _happening(event: dict[str, Any]) -> str:
    if event["kind"] != "outcome":
        return {"expiry": "expired", "refund": "refunded"}.get(event["kind"], event["kind"])
    words = ["bought"] * bool(event["quantity"]) + [f"{event['unfilled']:,} unfilled"] * bool(
        event["unfilled"]
    )
    return ", ".join(words) or "declined"
