import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import dboost
from dboost.errors import InputError
from dboost.losses import Huber, LogLoss, Scored, resolve_loss, restore_loss
from dboost.metrics import reported_metrics, resolve_metrics

ROWS = Scored(np.array([0.0, 1.0, 1.0]), np.array([[0.5, -1.0, 2.0]]))


class Squared(dboost.Loss):
    def value(self, y, raw):
        return (raw - y) ** 2 / 2

    def gradient(self, y, raw):
        return raw - y


class Counts(dboost.Loss):
    def value(self, y, raw):
        return np.exp(raw) - y * raw

    def gradient(self, y, raw):
        return np.exp(raw) - y

    def inverse_link(self, raw):
        return np.exp(raw)


class Softmax(dboost.Loss):
    task = "classification"

    def value(self, y, raw):
        return -log_softmax(raw, axis=1)[np.arange(len(y)), y.astype(int)]

    def gradient(self, y, raw):
        return softmax(raw, axis=1) - np.eye(raw.shape[1])[y.astype(int)]


def variant(**methods):
    return resolve_loss(type("Mine", (Squared,), methods)())


def derived(loss, rows=ROWS):
    gradients, hessians = np.empty((2, *rows.raw.shape))
    return loss.derive(rows, gradients, hessians), gradients, hessians


def test_two_methods_make_a_loss():
    loss = resolve_loss(Squared())
    np.testing.assert_equal(derived(loss), derived(resolve_loss("squared_error")))
    assert resolve_loss(loss) is loss
    (metric,) = resolve_metrics(None, loss)
    assert (metric.name, metric.finish(metric.summarise(ROWS))) == ("Squared", 0.875)


def test_many_classes_have_a_column_each():
    rows = Scored(np.array([0.0, 2.0]), np.array([[1.0, 2.0], [0.0, 1.0], [3.0, -1.0]]))
    loss = resolve_loss(Softmax())
    for ours, expected in zip(derived(loss, rows)[:2], derived(LogLoss(), rows), strict=False):
        np.testing.assert_allclose(ours, expected)
    np.testing.assert_allclose(loss.inverse_link(rows.raw), softmax(rows.raw.T, axis=1))


def test_a_link_may_give_the_second_class_alone():
    loss = variant(task="classification", inverse_link=lambda self, raw: expit(raw))
    np.testing.assert_allclose(loss.inverse_link(ROWS.raw), LogLoss().inverse_link(ROWS.raw))
    for own, built_in in zip(reported_metrics(loss)[1:], reported_metrics(LogLoss()), strict=True):
        expected = built_in.finish(built_in.summarise(ROWS))
        assert own.finish(own.summarise(ROWS)) == pytest.approx(expected)


def test_the_start_is_the_mean_only_without_a_link():
    assert resolve_loss(Squared()).baseline([5000.0]) == (5000,)
    assert resolve_loss(Counts()).baseline([5000.0]) == (0,)
    assert variant(baseline=lambda self, means: 7).baseline([1.0]) == (7,)


def test_user_code_cannot_overwrite_the_rows():
    def in_place(self, y, raw):
        raw -= y
        y[:] = 9
        return raw

    rows = Scored(ROWS.target.copy(), ROWS.raw.copy())
    _, gradients, _ = derived(variant(value=in_place, gradient=in_place, hessian=in_place), rows)
    np.testing.assert_equal((rows.target, rows.raw), (ROWS.target, ROWS.raw))
    np.testing.assert_equal(gradients, ROWS.raw - ROWS.target)


def test_a_negative_curvature_counts_by_its_size():
    assert derived(variant(hessian=lambda self, y, raw: -2))[2].tolist() == [[2, 2, 2]]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"gradient": dboost.Loss.gradient}, "Mine must define gradient"),
        ({"value": dboost.Loss.value}, "Mine must define value"),
        ({"value": lambda self, y, raw: y.mean()}, r"Mine.value .* \(3,\), not shape \(\)"),
        ({"gradient": lambda self, y, raw: y[:2]}, r"Mine.gradient .* not shape \(2,\)"),
        ({"gradient": lambda self, y, raw: None}, "not NoneType"),
        ({"hessian": lambda self, y, raw: y * np.nan}, "Mine.hessian returned nan"),
        ({"task": "ranking"}, "task of the loss Mine"),
    ],
)
def test_mistakes_are_named(methods, message):
    with pytest.raises(InputError, match=message):
        derived(variant(**methods))


def test_a_subclass_of_a_built_in_loss_is_the_users_own():
    class Doubled(Huber):
        def gradient(self, y, raw):
            return 2 * super().gradient(y, raw)

    loss = resolve_loss(Doubled(9))
    assert loss.describe()["name"] == "Doubled"
    np.testing.assert_equal(derived(loss)[1], 2 * (ROWS.raw - ROWS.target))


def test_a_restored_loss_does_all_that_needs_no_code():
    plain, linked = (restore_loss(resolve_loss(code).describe()) for code in (Squared(), Counts()))
    np.testing.assert_equal(plain.inverse_link(ROWS.raw), ROWS.raw[0])
    assert plain.describe() == resolve_loss(Squared()).describe()
    assert [metric.name for metric in reported_metrics(plain)] == ["rmse", "mae", "r2"]
    with pytest.raises(InputError, match=r"'Counts'.*predict_raw"):
        linked.inverse_link(ROWS.raw)
    with pytest.raises(InputError, match=r"'Squared'.*loss="):
        derived(plain)
