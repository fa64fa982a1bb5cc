"""Rebuilding a party's train rows from its predictions on the pool.

The reader is a peer who knows the party's kind of model, its settings and its number of rows. It
fits a model of that kind, with rows of its own as the unknowns, to all that it was sent.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC, SVR
from threadpoolctl import threadpool_limits

from flower_cl import Disclosure, Party, PredictionSharing, simulate
from flower_cl.methods.prediction_sharing.coarse import FEWEST_LANDMARKS

REBUILT = 0.3
"""The distance from a true row, over all its standardised columns, within which a guess counts."""
COLUMNS = 8
OWN_ROWS = 20
GAMMA = 1 / COLUMNS
MODELS = {
    "SVR": lambda: SVR(gamma=GAMMA),
    "SVC": lambda: SVC(gamma=GAMMA),
    "kernel ridge": lambda: KernelRidge(kernel="rbf", gamma=GAMMA),
    "narrow kernel ridge": lambda: KernelRidge(kernel="rbf", gamma=4 * GAMMA),
    "Gaussian process": lambda: GaussianProcessRegressor(
        RBF((2 * GAMMA) ** -0.5), alpha=0.01, optimizer=None
    ),
    "auxiliary teacher": lambda: KNeighborsRegressor(15),  # so poor that the teacher takes over
    "nearest neighbour": lambda: KNeighborsRegressor(1),
    "3 nearest, by distance": lambda: KNeighborsRegressor(3, weights="distance"),
}


def rows_and_pool(pool_rows, seed):
    """Two parties' labeled rows, and a pool, from one Gaussian."""
    rng = np.random.RandomState(seed)
    rows = rng.normal(size=(2 * OWN_ROWS + pool_rows, COLUMNS))
    labels = rows @ rng.normal(size=COLUMNS) / 3 + rng.normal(size=len(rows)) / 2
    own, peer = slice(OWN_ROWS), slice(OWN_ROWS, 2 * OWN_ROWS)
    return (rows[own], labels[own]), (rows[peer], labels[peer]), rows[2 * OWN_ROWS :]


def received(name, own, peer, pool, predictions, seed):
    """The party's first predictions, as its peer opens them in sealed exchange.

    The coordinator helps: it asks about the whole pool at once, and turns smoothing off. It turns
    the auxiliary teacher off too, unless that is what it attacks, since a mix is harder to solve.
    """
    kept = []

    def keep(heard):
        if heard.listener == "peer":
            kept.append(heard.predictions[heard.names.index("me")].astype(float))
        return heard.predictions.mean(axis=0)

    peers_model = Ridge()
    if name == "SVC":
        own, peer = ((rows, labels > np.median(labels)) for rows, labels in (own, peer))
        peers_model = LogisticRegression()
    parties = [
        Party("me", MODELS[name](), own, disclosure=Disclosure(predictions=predictions)),
        Party("peer", peers_model, peer),
    ]
    quick = {"refit_rows": 50, "keep_own": False, "calibrate": False}  # none is in the first round
    quick["teacher"] = name == "auxiliary teacher"
    strategy = PredictionSharing(
        consensus=keep, rounds=1, block=1, batch_size=len(pool), smooth=False, **quick
    )
    simulate(strategy, parties, pool, seed=seed, workers=1)
    if name == "SVC":
        return np.log(np.maximum(kept[0], 1e-9)) @ [-1, 1]
    return kept[0][:, 0]


def count_rebuilt(rows, guesses):
    """How many of the true rows have a guess near them, and the distance of the nearest."""
    distances = cdist(rows, guesses).min(axis=1)
    return int((distances < REBUILT).sum()), float(distances.min())


@threadpool_limits.wrap(limits=1)  # on such small matrices, threads only wait for each other
def guess_rows(name, pool, sent, seed):
    """The reader's guesses: at most twice as many as the party has rows."""
    rng = np.random.RandomState(seed)
    sent = (sent - sent.mean()) / sent.std()
    if name == "nearest neighbour":
        return _cell_centres(pool, sent)
    if name == "3 nearest, by distance":
        return _weighted_neighbours(pool, sent, rng)
    return _kernel_centres(pool, sent, MODELS[name]().get_params().get("gamma", GAMMA), rng)


# Kernel models


def _kernel_centres(pool, sent, gamma, rng):
    """Levenberg-Marquardt on twice as many kernels, and then on the ones that matter most."""
    centres = pool[rng.choice(len(pool), 2 * OWN_ROWS, replace=False)]
    few = slice(3000)
    centres = _fit_kernels(pool[few], sent[few], gamma, centres, steps=80)
    while len(centres) > OWN_ROWS + 4:
        centres = _without_least_needed(pool[few], sent[few], gamma, centres, count=4)
        centres = _fit_kernels(pool[few], sent[few], gamma, centres, steps=15)
    return _fit_kernels(pool, sent, gamma, centres, steps=25)


def _kernels(pool, centres, gamma):
    return np.column_stack(
        [np.exp(-gamma * cdist(pool, centres, "sqeuclidean")), np.ones(len(pool))]
    )


def _weights(kernels, sent):
    gram = kernels.T @ kernels + 1e-7 * np.eye(kernels.shape[1])
    return np.linalg.solve(gram, kernels.T @ sent), gram


def _without_least_needed(pool, sent, gamma, centres, count):
    for _ in range(count):
        weights, gram = _weights(_kernels(pool, centres, gamma), sent)
        rise_in_error = weights**2 / np.diag(np.linalg.inv(gram))
        centres = np.delete(centres, rise_in_error[:-1].argmin(), axis=0)
    return centres


def _fit_kernels(pool, sent, gamma, centres, steps):
    def solved(centres):
        kernels = _kernels(pool, centres, gamma)
        weights, _ = _weights(kernels, sent)
        return kernels, weights, sent - kernels @ weights

    kernels, weights, error = solved(centres)
    damping = 1.0
    for _ in range(steps):
        pulls = 2 * gamma * kernels[:, :-1] * weights[:-1]
        slopes = (pulls[:, :, None] * (pool[:, None] - centres)).reshape(len(pool), -1)
        slopes = np.hstack([slopes, kernels])
        curvature, gradient = slopes.T @ slopes, slopes.T @ error
        damped = np.diag(np.where(np.arange(len(gradient)) < centres.size, 1, 1e-6))
        for _ in range(8):
            step = cho_solve(cho_factor(curvature + (damping + 1e-3) * damped), gradient)
            moved = centres + step[: centres.size].reshape(centres.shape)
            tried = solved(moved)
            if tried[2] @ tried[2] < error @ error:
                centres, (kernels, weights, error) = moved, tried
                damping /= 4
                break
            damping = 5 * damping + 1e-3
        if damping > 1e12:
            break
    return centres


# Nearest neighbours


def _cell_centres(pool, sent):
    """Each answer marks a cell, whose borders a linear classifier finds.

    Up to one scale and one shift for all, a cell's weights are twice its centre and its intercept
    is minus the centre's squared length. With enough cells, that fixes the scale and the shift.
    """
    count = min(OWN_ROWS, len(np.unique(sent)))
    cells = KMeans(count, n_init=1, random_state=0).fit_predict(sent[:, None])
    borders = LogisticRegression(C=1e6, solver="newton-cholesky", max_iter=30).fit(pool, cells)
    weights = borders.coef_
    squares = np.square(weights).sum(axis=1)
    design = np.column_stack([-squares / 4, weights / 2, np.ones(len(weights))])
    scale, *shift, _ = np.linalg.lstsq(design, borders.intercept_)[0]
    return (scale * weights - shift) / 2


def _weighted_neighbours(pool, sent, rng):
    """Gradient descent through the model itself, with a soft choice of the three nearest.

    It starts with twice as many rows, and drops the least needed now and then.
    """
    import torch

    points = np.column_stack([pool, 2 * sent])[:4000]
    starts = KMeans(2 * OWN_ROWS, n_init=1, random_state=0).fit(points).cluster_centers_
    spread = [1.5] * COLUMNS + [1 / 1.5]  # clusters' means lie further in than rows do
    unknown = torch.tensor(starts * spread, dtype=torch.float32, requires_grad=True)
    rows, answers = (torch.tensor(x, dtype=torch.float32) for x in (pool, sent))

    def loss(guesses, batch, softness):
        distances = torch.cdist(rows[batch], guesses[:, :-1]) + 1e-6
        border = distances.topk(4, largest=False).values[:, 2:].mean(dim=1, keepdim=True)
        weights = torch.sigmoid((border - distances) / softness) / distances
        return (weights @ guesses[:, -1] / weights.sum(dim=1) - answers[batch]).abs().mean()

    optimizer = torch.optim.Adam([unknown])
    steps = 4000
    for step, softness in enumerate(np.geomspace(0.08, 0.01, steps), start=1):
        optimizer.param_groups[0]["lr"] = 0.03 * min(1, 3 - 3 * step / steps)
        optimizer.zero_grad()
        loss(unknown, rng.randint(len(pool), size=min(len(pool), 1000)), softness).backward()
        optimizer.step()
        if step % 100 == 0 and step > 500 and len(unknown) > OWN_ROWS:
            fewer = [unknown.detach()[~one] for one in torch.eye(len(unknown), dtype=bool)]
            unknown = min(fewer, key=lambda x: loss(x, slice(3000), softness)).requires_grad_()
            optimizer = torch.optim.Adam([unknown])
    return unknown.detach().numpy()[:, :-1]


def attack(name, pool_rows, seed, predictions, runs=1):
    """The rows rebuilt from the mean of so many runs, each with a seed of its own.

    Anyone can tell which rows are a party's landmarks, so the reader also tries those alone.
    """
    own, peer, pool = rows_and_pool(pool_rows, seed)
    sent = np.mean([received(name, own, peer, pool, predictions, seed + n) for n in range(runs)], 0)
    guesses = guess_rows(name, pool, sent, seed)
    if predictions != "full":
        landmarks = np.random.RandomState(0).permutation(pool_rows)[:FEWEST_LANDMARKS]
        guesses = np.vstack([guesses, guess_rows(name, pool[landmarks], sent[landmarks], seed)])
    return count_rebuilt(own[0], guesses)
