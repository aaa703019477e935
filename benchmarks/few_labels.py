"""Learning from few labels, and fine-tuning on all of them."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

import lowdim
from benchmarks import datasets
from benchmarks.harness import Result, case, watched


def _few(labels, count, seed):
    few, kept = (
        np.full(len(labels), -1),
        np.random.default_rng(seed).choice(len(labels), count, replace=False),
    )
    few[kept] = labels[kept]
    return few


def _three_draws(train, labels, test, test_labels):
    for count in (100, 1000):
        figures = []
        for seed in range(3):
            few, model = _few(labels, count, seed), lowdim.FewLabelClassifier(random_state=seed)
            seconds, megabytes, _ = watched(partial(model.fit, train, few), interval=0.5)
            tuned = LogisticRegressionCV(alphas=7, cv=3, l1_ratios=(0,), scoring="neg_log_loss", max_iter=500)
            peers = [
                peer.fit(train[few >= 0], few[few >= 0]) for peer in (LogisticRegression(max_iter=500), tuned)
            ]
            errors = [np.mean(each.predict(test) != test_labels) for each in (model, *peers)]
            figures.append([seconds, megabytes, 1 - model.accuracy_, *errors])
        seconds, megabytes, estimate, ours, plain, tuned = np.mean(figures, axis=0)
        yield (
            f"{count:,} of {len(train):,} rows labelled, mean of 3 draws",
            [
                Result("lowdim", seconds, megabytes, f"test error {ours:.2%}, estimated at {estimate:.2%}"),
                Result("logistic regression", None, None, f"test error {plain:.2%}"),
                Result("the same, cross-validated", None, None, f"test error {tuned:.2%}"),
            ],
        )


@case("few-labels-mnist")
def mnist():
    (train, test), (labels, test_labels) = datasets.mnist(), datasets.mnist_labels()
    yield from _three_draws(train, labels, test, test_labels)


@case("few-labels-news")
def news():
    yield from _three_draws(*datasets.news_topics())


@case("stacked-fine-tuned")
def stacked():
    (train, test), (labels, test_labels) = datasets.mnist(), datasets.mnist_labels()
    stack = lowdim.StackedAutoencoder(250, hidden=(1000, 500), fine_tune=False)
    model = lowdim.FewLabelClassifier(stack, method="fine-tune", max_time=360)
    seconds, megabytes, _ = watched(partial(model.fit, train, labels), interval=0.5)
    quality = f"test error {1 - model.score(test, test_labels):.2%}, estimated at {1 - model.accuracy_:.2%}"
    yield "MNIST, 1000-500-250; the published error is 1.28%", [Result("lowdim", seconds, megabytes, quality)]
