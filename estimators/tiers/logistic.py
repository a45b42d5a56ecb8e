"""Logistic regression, with each row's prediction from the fit that leaves that row out."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from thinkrate.estimators.stats.frontier import Floats


class LogisticFit(Struct, frozen=True):
    intercept: float
    weights: Floats
    held_out: Floats
    """Each row's probability."""
    loss: float
    """The log loss of those."""


def fit_logistic(inputs: Floats, targets: NDArray[np.bool_], weights: Floats, priors: Floats) -> LogisticFit:
    """`priors` say how large each input's weight is expected to be."""
    from sklearn.linear_model import LogisticRegression

    centres = weights @ inputs / weights.sum()
    # Half a row of each outcome keeps the fit finite where there has been only one. They differ a little,
    # since an exact balance would start the solver at its optimum, which it reports as a failure to converge.
    scaled = np.vstack([(inputs - centres) * priors, np.zeros((2, len(priors)))])
    targets, weights = np.append(targets, [False, True]), np.append(weights, [0.5, 0.501])
    model = LogisticRegression(solver="newton-cholesky", tol=1e-4).fit(scaled, targets, weights)
    scores = _left_out(scaled, targets, weights, model.decision_function(scaled)).clip(-30, 30)
    loss = weights @ np.logaddexp(0, np.where(targets, -scores, scores))
    found = model.coef_[0] * priors
    return LogisticFit(
        float(model.intercept_[0] - found @ centres), found, _sigmoid(scores[:-2]), float(loss)
    )


def _left_out(inputs: Floats, targets: NDArray[np.bool_], weights: Floats, scores: Floats) -> Floats:
    """By one Newton step from the fit to all the rows."""
    chances, inputs = _sigmoid(scores), np.column_stack([inputs, np.ones(len(inputs))])
    curvature = weights * chances * (1 - chances)
    hessian = (inputs.T * curvature) @ inputs + np.diag([*np.ones(inputs.shape[1] - 1), 0])
    leverage = (inputs @ np.linalg.inv(hessian) * inputs).sum(axis=1)
    found: Floats = scores - leverage * weights * (targets - chances) / (1 - leverage * curvature)
    return found


def _sigmoid(scores: Floats) -> Floats:
    found: Floats = 1 / (1 + np.exp(-scores.clip(-30, 30)))
    return found
