import json
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit

import offerpilot
from offerpilot import InputError, load_campaign, load_model, sample_log, train
from offerpilot.cli import main
from offerpilot.logs import read_log
from offerpilot.models.boosting import fit_trees
from offerpilot.models.trees import scores_of
from offerpilot.simulation.worlds import WORLDS
from tests.fixtures import format1

POINTS = WORLDS["points"].campaign


@pytest.fixture(scope="module")
def history():
    return pd.DataFrame(sample_log("points", 4_000))


@pytest.fixture(scope="module")
def model(history):
    return train(POINTS, history).model


def predictions(model, table):
    return model.predict(model.design(model.encoder.from_log(read_log(model.campaign, table))))


def encoded(model, contexts):
    unseen = []
    with np.errstate(over="ignore"):
        return np.array(
            [model.encoder.from_request(each, {}, unseen) for each in contexts], np.float32
        ), unseen


def with_feature(campaign, name, kind="numeric"):
    features = campaign.features.model_copy(update={kind: (*getattr(campaign.features, kind), name)})
    return campaign.model_copy(update={"features": features})


def test_predictions_are_close_to_the_truth_for_every_offer(model):
    table, truth = WORLDS["points"].logged(9, np.full(3_000, -1.0))
    conversion, size = predictions(model, table)
    assert conversion.mean(0) == pytest.approx(truth.conversion.mean(0), rel=0.3)
    assert np.corrcoef((conversion * size).ravel(), truth.units.ravel())[0, 1] > 0.85


def test_the_same_log_gives_the_same_model_from_any_frame(model, history):
    assert train(POINTS, pl.from_pandas(history[::-1])).model.version == model.version


def test_requests_are_encoded_as_the_log_was(model, history):
    rows, unseen = encoded(model, history[:200].to_dict("records"))
    np.testing.assert_array_equal(rows, model.encoder.from_log(read_log(POINTS, history[:200])))
    assert not unseen


def test_a_category_or_an_offer_may_be_typed_in_another_case(model, history):
    typed = history.copy()
    for column in ("tier", "offer_id"):
        typed.loc[::3, column] = typed[column].str.upper()
    assert train(POINTS, typed).model.version == model.version
    rows, unseen = encoded(model, [model.example | {"tier": tier} for tier in ("gold", "GOLD")])
    assert not unseen and rows[0, -1] == rows[1, -1]


def test_missing_unseen_and_extreme_values_are_scored(model):
    contexts = [dict.fromkeys(model.example), model.example | {"tier": "new", "balance": 1e300}]
    rows, unseen = encoded(model, contexts)
    conversion, size = model.predict(model.design(rows))
    assert unseen == ["tier"]
    assert ((conversion > 0) & (conversion < 1) & (size > 0) & (size <= 60_000)).all()


@pytest.mark.parametrize(
    "thin",
    [
        lambda log: log[log.offer_id != "off40"],
        lambda log: log[log.offer_id == "off50"],
        lambda log: log.assign(quantity=log.quantity * (log.offer_id != "off40")),
        lambda log: log.assign(quantity=0),
        lambda log: log.assign(quantity=5_000),
        lambda log: log.assign(balance=np.nan, tier=None),
        lambda log: log[:1],
        lambda log: log[:12],
        lambda log: None,
    ],
)
def test_a_thin_log_still_trains(history, thin):
    trained = train(POINTS, thin(history[:1_000]))
    conversion, size = predictions(trained.model, history[:50])
    assert ((conversion > 0) & (conversion < 1) & (size > 0)).all()
    assert (
        any("buyers" in warning or "cold" in warning for warning in trained.warnings)
        or conversion.min() > 0.9
    )
    json.dumps(trained.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("kind", "leak"),
    [
        ("numeric", lambda q: (q > 0) * 1),
        ("numeric", lambda q: np.where(q > 0, 0.015, np.nan)),
        ("numeric", lambda q: q * 0.015),
        ("categorical", lambda q: np.where(q > 0, "card", "none")),
    ],
)
def test_an_outcome_under_another_name_is_refused(history, kind, leak):
    with pytest.raises(InputError, match=r"'paid'.*outcome"):
        train(with_feature(POINTS, "paid", kind), history.assign(paid=leak(history.quantity)))


def test_a_feature_with_a_level_per_row_is_not_taken_for_an_outcome(history):
    trained = train(with_feature(POINTS, "ticket", "categorical"), history.assign(ticket=history.index))
    assert trained.checks[-1].auc < 0.85


def test_a_bundle_is_plain_json_and_predicts_the_same(history, tmp_path):
    model = train(POINTS, history, tmp_path).model
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]
    assert json.loads((tmp_path / "model.json").read_text())["format"] == 2
    np.testing.assert_array_equal(predictions(load_model(tmp_path), history), predictions(model, history))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:5_000], "cannot open the model"),
        (lambda text: text.replace('"format":2', '"format":3'), "format 3"),
        (lambda text: text.replace('"floor":0.016', '"floor":0.015'), "changed or damaged"),
    ],
)
def test_a_damaged_bundle_is_refused(model, tmp_path, damage, cause):
    offerpilot.models.bundle.save_model(model, tmp_path)
    (tmp_path / "model.json").write_text(damage((tmp_path / "model.json").read_text()))
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path)


def test_the_compiled_trees_give_lightgbms_own_scores():
    rng = np.random.default_rng(0)

    def inputs(count, missing):
        table = np.column_stack(
            [rng.normal(size=(count, 3)), rng.integers(0, 90, count), rng.integers(0, 3, count)]
        )
        return np.where(rng.random(table.shape) < missing, np.nan, table).astype(np.float32)

    seen, unseen = inputs(20_000, [0.2, 0, 0, 0.1, 0.1]), inputs(5_000, 0.2) * np.float32([1, 1, 1e9, 1, 1])
    unseen[::7, 3] += 200
    clean = np.nan_to_num(seen, nan=2)
    bought = rng.random(20_000) < expit(
        clean[:, 0] * clean[:, 1] + np.sin(clean[:, 3]) + clean[:, 4] - clean[:, 2]
    )
    trees = fit_trees(seen, bought, np.arange(20_000) % 4, "binary", [3, 4])[0]
    theirs = lightgbm.Booster(model_str=trees.text).predict(unseen, raw_score=True)
    np.testing.assert_allclose(scores_of(trees, unseen), theirs, atol=1e-12)


@pytest.mark.parametrize("name", ["model-1", "model-2"])
def test_a_format_1_bundle_predicts_what_it_did(name):
    model, saved = load_model(format1.FOLDER / name), format1.MODELS[name]
    conversion = model.posterior.conversion(model.design(encoded(model, format1.MODELS["contexts"])[0]))
    assert model.version == saved["version"]
    np.testing.assert_allclose(conversion, saved["conversion"], rtol=1e-5)


def test_a_repriced_offer_is_predicted_from_the_prices_that_were_shown(model, history):
    priced = history.assign(shown=history.offer_id.map({"off40": 0.018, "off45": 0.0165, "off50": 0.015}))
    offers = [
        {"id": "off40", "discount": 0.4},
        {"id": "off45", "discount": 0.45},
        {"id": "off50", "discount": 0.05},
    ]
    campaign = POINTS.changed(offers=offers)
    log = replace(read_log(POINTS, history), price=priced.shown.to_numpy())
    before, after = (
        m.predict(m.design(m.encoder.from_log(log)))[0].mean(0) for m in (model, train(campaign, log).model)
    )
    assert after[:2] == pytest.approx(before[:2], rel=0.15)
    assert after[2] < after[0] / 3


def test_several_logs_train_as_one(model, history):
    assert train(POINTS, [history[2_500:], history[:3_000]]).model.version == model.version


def test_training_says_how_long_the_warm_up_is_and_what_ends_it(history):
    busy = history.assign(time=history.time[0] + pd.to_timedelta(np.arange(len(history)) / 5, "s"))
    trained = train(POINTS, busy)
    assert trained.warm_up.escrow == pytest.approx(5 * 960 * 0.1 * 60)
    assert 10_000 < trained.warm_up.sessions < 100_000
    assert "confirm = true" in " ".join(str(trained).split())
    assert train(POINTS.changed(confirm=True), busy).warm_up is None


def test_shares_that_leave_no_room_for_the_window_risk_are_refused():
    log, campaign = sample_log("varied"), WORLDS["varied"].campaign.changed(floor=0.0172)
    with pytest.raises(InputError, match=r"window_risk 0.02 cannot be kept.*Lower min_share"):
        train(campaign, log)
    assert train(campaign.changed(floor_window=2_000), log).sessions == 7_000


def test_the_real_log(shared, tmp_path, capsys):
    folder = shared / "storefront"
    assert not main(
        ["train", f"{folder}/campaign.toml", f"{folder}/sessions.csv", f"--out={tmp_path}", "--json"]
    )
    overall = json.loads(capsys.readouterr().out)["checks"][-1]
    assert (overall["sessions"], overall["conversion"]) == (3_000, pytest.approx(0.08, abs=0.001))
    assert overall["predicted_conversion"] == pytest.approx(0.08, rel=0.25)
    assert overall["auc"] > 0.82 and overall["log_loss"] < 0.225


@pytest.mark.parametrize("column", ["FLAG_TRANSACTION", "OFFER_RICHNESS_APPLIED"])
def test_the_real_logs_outcomes_are_refused(shared, column):
    campaign = with_feature(load_campaign(shared / "storefront/campaign.toml"), column)
    with pytest.raises(InputError, match=column):
        train(campaign, shared / "storefront/sessions.csv")
