"""The policies that ours is compared with. Each has the same history and hears the same outcomes."""

from collections import deque

import numpy as np

from offerpilot.models.covariates import tabulate

BATCH, DELAY = 100, 300  # sessions


class Briefing:
    """One seed of one world, with the predictions of a model fitted to its history."""

    def __init__(self, trial, history):
        model, rows = trial.model, trial.rows
        self.model, self.history, self.seed = model, history, trial.seed
        self.campaign = campaign = model.campaign
        self.prices, self.floor = np.array(campaign.prices), campaign.pricing.floor
        self.units = np.prod(model.predict(model.design(rows)), axis=0)
        # The linear peers get the standardised features of our own online layer.
        self.features, self.past_features = (
            tabulate(model.covariates, x) for x in (rows, model.encoder.from_log(history))
        )

    def rewards(self, offers, quantities, lam):
        """Revenue plus lambda times slack, in full-size sales, so that a peer alone can be careful too."""
        worth = self.prices + lam * (self.prices - self.floor)
        return np.asarray(quantities) * worth[offers] / (self.prices.max() * np.exp(self.model.centre[1]))


def play(rival, population):
    """The offers that a rival shows. It hears every outcome, declines too, at the median purchase's delay."""
    offers, heard = np.empty(len(population), int), 0
    for start in range(0, len(population), BATCH):
        stop = min(start + BATCH, len(population))
        offers[start:stop] = rival.choose(start, stop)
        if len(due := np.arange(heard, stop - DELAY)):
            rival.report(population.quantities[due, offers[due]].tolist())
            heard = stop - DELAY
    return offers


class Guardrail:
    """A usage floor and a guardrail on expected PPP, with the floor raised by `margin`."""

    def __init__(self, trial, margin):
        self.trial, self.window = trial, deque()
        self.below = (trial.prices < trial.floor).tolist()
        self.floor = trial.floor * (1 + margin)
        self.slack = (trial.units * (trial.prices - self.floor)).tolist()
        self.counts = [0] * len(self.below)
        self.window_slack = self.campaign_slack = self.window_units = 0.0

    def allowed(self, session):
        if len(self.window) == self.trial.campaign.constraints.window:
            offer, slack, units = self.window.popleft()
            self.counts[offer] -= 1
            self.window_slack -= slack
            self.window_units -= units
        if min(self.counts) < self.trial.campaign.min_count:
            return [self.counts.index(min(self.counts))]
        room = min(self.window_slack, self.campaign_slack)
        return [k for k, slack in enumerate(self.slack[session]) if not self.below[k] or room + slack >= 0]

    def record(self, session, offer):
        slack, units = self.slack[session][offer], self.trial.units[session, offer]
        self.window.append((offer, slack, units))
        self.counts[offer] += 1
        self.window_slack += slack
        self.campaign_slack += slack
        self.window_units += units


class Rival:
    """Serves by `pick`, behind the guardrail unless `margin` is None, and hands outcomes to `learn`."""

    def __init__(self, trial, lam, margin):
        self.trial, self.lam = trial, lam
        self.guardrail = None if margin is None else Guardrail(trial, margin)
        self.rng = np.random.default_rng(trial.seed)
        self.offers, self.heard = [], 0

    def choose(self, start, stop):
        for session, scores in enumerate(self.scores(start, stop), start):
            allowed = self.guardrail.allowed(session) if self.guardrail else range(len(scores))
            self.offers.append(self.pick(session, scores, allowed))
            if self.guardrail:
                self.guardrail.record(session, self.offers[-1])
        return self.offers[start:stop]

    def pick(self, session, scores, allowed):
        return max(allowed, key=scores.__getitem__)

    def report(self, quantities):
        part = slice(self.heard, self.heard + len(quantities))
        self.learn(part, np.array(self.offers[part]), np.array(quantities))
        self.heard = part.stop


class BetaGuardrail(Rival):
    """A Beta draw per offer scales the models' expected revenue; lambda grows as PPP nears the floor."""

    def __init__(self, trial, lam, margin, band):
        super().__init__(trial, lam, margin)
        self.band, self.counts = band, np.ones((2, len(trial.prices)))
        self.learn(None, trial.history.offer, trial.history.quantity)

    def scores(self, start, stop):
        declines, buys = self.counts
        draws = self.rng.beta(buys, declines, (stop - start, len(buys))) * (buys + declines) / buys
        return (draws * self.trial.units[start:stop] * self.trial.prices).tolist()

    def pick(self, session, scores, allowed):
        rail = self.guardrail
        above = rail.window_slack / max(rail.window_units, 1e-9) / rail.floor
        lam = self.lam * min(max(1 - above / self.band, 0), 1)
        return max(allowed, key=lambda offer: scores[offer] + lam * rail.slack[session][offer])

    def learn(self, part, offers, quantities):
        np.add.at(self.counts, ((quantities > 0).astype(int), offers), 1)


class LinTS(Rival):
    def __init__(self, trial, lam, margin, alpha):
        from mabwiser.mab import MAB, LearningPolicy

        super().__init__(trial, lam, margin)
        self.arms = list(range(len(trial.prices)))
        self.mab = MAB(self.arms, LearningPolicy.LinTS(alpha=alpha), seed=trial.seed)
        self.features, past = (np.c_[np.ones(len(x)), x] for x in (trial.features, trial.past_features))
        history = trial.history
        self.mab.fit(history.offer, trial.rewards(history.offer, history.quantity, lam), past)

    def scores(self, start, stop):
        found = self.mab.predict_expectations(self.features[start:stop])
        return [[row[arm] for arm in self.arms] for row in (found if isinstance(found, list) else [found])]

    def learn(self, part, offers, quantities):
        self.mab.partial_fit(offers, self.trial.rewards(offers, quantities, self.lam), self.features[part])


class Vowpal(Rival):
    """SquareCB over offer-by-feature terms. The history carries its true propensities."""

    def __init__(self, trial, lam, margin, rate, gamma):
        from vowpalwabbit import Workspace

        super().__init__(trial, lam, margin)
        flags = f"--squarecb --gamma_scale {gamma} -q UA -l {rate} --random_seed {trial.seed}"
        self.vw = Workspace(f"--cb_explore_adf {flags} --quiet")
        self.actions = [f"|A offer{k} price:{p / trial.floor - 1:.4f}" for k, p in enumerate(trial.prices)]
        self.shared, self.chances = self._lines(trial.features), []
        history = trial.history
        if len(history):
            self._teach(self._lines(trial.past_features), history.offer, history.quantity, history.propensity)

    @staticmethod
    def _lines(features):
        return [
            "shared |U " + " ".join(f"f{i}:{x:.3f}" for i, x in enumerate(row)) for row in features.tolist()
        ]

    def scores(self, start, stop):
        return [self.vw.predict([line, *self.actions]) for line in self.shared[start:stop]]

    def pick(self, session, scores, allowed):
        # What the guardrail takes away goes to the best offer left.
        chances = [scores[offer] for offer in allowed]
        chances[chances.index(max(chances))] += 1 - sum(chances)
        index = min(int(np.searchsorted(np.cumsum(chances), self.rng.random())), len(chances) - 1)
        self.chances.append(chances[index])
        return allowed[index]

    def learn(self, part, offers, quantities):
        self._teach(self.shared[part], offers, quantities, self.chances[part])

    def _teach(self, lines, offers, quantities, chances):
        rewards = self.trial.rewards(offers, quantities, self.lam)
        for line, offer, reward, chance in zip(lines, offers, rewards, chances, strict=True):
            actions = list(self.actions)
            actions[offer] = f"0:{-reward:.5f}:{chance:.6f} {actions[offer]}"
            self.vw.learn([line, *actions])
