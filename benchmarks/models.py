"""The cost of each model beside plain `full`, in CPU seconds. Run it on one core.

iterations  one iteration of textbook EM, for mclust's 14, a prior, variational Bayes, noise and measurement errors
choice      choosing among the 14, with K from 1 to 9
bayes       a default BayesianGaussianMixture beside scikit-learn's, which takes minutes
"""

import argparse
import time
import warnings

import numpy as np

from daskgmm import BayesianGaussianMixture, GaussianMixture, open_data, select_model
from daskgmm.model.families import MCLUST


def overlapping(n_rows, n_features, n_components, spread=1.0):
    rng = np.random.default_rng(0)
    centres = rng.normal(0, spread, (n_components, n_features))
    shapes = np.eye(n_features) + rng.normal(0, 0.3 / n_features**0.5, (n_components, n_features, n_features))
    labels = rng.integers(n_components, size=n_rows)
    rows = rng.normal(size=(n_rows, n_features))
    for k in range(n_components):
        rows[labels == k] = rows[labels == k] @ shapes[k] + centres[k]
    return rows


def seconds(function):
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def compare(cases, n_components, steps, repeats):
    """A long fit less a short one leaves the iterations alone. Cases take turns, and the least times count."""
    times = np.empty((repeats, len(cases), 2))
    for repeat in range(repeats):
        for index, (kind, data, options) in enumerate(cases.values()):
            for long in (0, 1):
                model = kind(n_components, algorithm="em", tol=0, max_iter=2 + long * steps, **options)
                times[repeat, index, long] = seconds(lambda: model.fit(data))[0]  # noqa: B023
    each = np.diff(times.min(0))[:, 0] / steps
    for name, cost in zip(cases, each, strict=True):
        print(f"  {name:<22} {1000 * cost:7.2f} ms  {cost / each[0]:5.2f} x")


def iterations(only):
    x = overlapping(200_000, 8, 8)
    cases = {code: (GaussianMixture, x, {"covariance_type": code}) for code in reversed(MCLUST)}
    cases["prior"] = (GaussianMixture, x, {"prior": "auto"})
    cases["variational Bayes"] = (BayesianGaussianMixture, x, {})
    cases["noise"] = (GaussianMixture, x, {"noise": True})
    print("200,000 x 8, K = 8")
    compare({name: case for name, case in cases.items() if name == "VVV" or only in name}, 8, 40, 3)

    x = overlapping(200_000, 5, 16)
    rng = np.random.default_rng(1)
    roots = rng.normal(0, 0.2, (len(x), 5, 5))
    errors = {"diagonal errors": rng.uniform(0.1, 0.5, x.shape), "full errors": roots @ roots.transpose(0, 2, 1)}
    cases = {name: (GaussianMixture, open_data(x, errors=each), {}) for name, each in errors.items() if only in name}
    if cases:
        print("200,000 x 5, K = 16")
        compare({"VVV": (GaussianMixture, x, {}), **cases}, 16, 20, 3)


def choice(path):
    x = open_data(path, columns="eruptions,waiting") if path else overlapping(272, 2, 3, 3.0)
    GaussianMixture(2).fit(x)
    took, found = seconds(lambda: select_model(x, range(1, 10), "mclust"))
    print(f"{len(found.table)} candidates in {took:.1f} s: {found.best.covariance_type}, K = {found.best.n_components}")
    took, found = seconds(lambda: select_model(overlapping(400_000, 2, 3, 3.0), range(1, 10), "mclust"))
    print(f"On 400,000 rows: {took:.1f} s and {found.best.n_passes_} passes")


def bayes(n_components):
    from sklearn.mixture import BayesianGaussianMixture as Theirs

    x = overlapping(2_000_000, 10, 8, 1.5)
    BayesianGaussianMixture(2).fit(x[:100])
    plain = GaussianMixture(8).fit(x)
    print(f"2,000,000 x 10, 8 clusters, K = {n_components}. GaussianMixture(8) takes {plain.n_passes_} passes.")
    for model in (BayesianGaussianMixture(n_components), Theirs(n_components=n_components, random_state=0)):
        took = seconds(lambda: model.fit(x))[0]  # noqa: B023
        passes = getattr(model, "n_passes_", model.n_iter_)
        print(
            f"  {type(model).__module__.partition('.')[0]:<8} {took:7.1f} s, {passes} passes, bound "
            f"{model.lower_bound_:,.1f}, converged {model.converged_}, {(model.weights_ > 0.001).sum()} in use",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["iterations", "choice", "bayes"])
    parser.add_argument("--only", default="", help="for iterations: the cases whose names hold this")
    parser.add_argument(
        "--faithful", metavar="CSV", help="for choice: R's table of eruptions, in place of made-up rows"
    )
    parser.add_argument("-k", type=int, default=12, help="for bayes")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.what == "iterations":
        iterations(args.only)
    elif args.what == "choice":
        choice(args.faithful)
    else:
        bayes(args.k)
