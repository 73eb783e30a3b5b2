"""The pairs of options that are refused together. docs/models.md shows this table."""

from collections.abc import Collection

from daskgmm.errors import InputError

# An option, those that it cannot go with, and why.
CONFLICTS: tuple[tuple[str, tuple[str, ...], str], ...] = (
    ("labels", ("a prior", "variational Bayes"), "a classifier is regularised by its shrinkage"),
    ("labels", ("noise", "measurement errors"), "a classifier is made from each class's rows as they are"),
    ("labels", ("fixed parameters",), "a classifier takes no start"),
    ("labels", ("the bootstrap",), "a classifier is judged by its held-out accuracy"),
    ("factor covariance", ("a prior", "variational Bayes"), "loadings have no conjugate prior of this kind"),
    ("variational Bayes", ("a prior",), "it has priors of its own"),
    ("variational Bayes", ("fixed parameters", "the bootstrap"), "it gives each parameter a posterior distribution"),
    ("variational Bayes", ("noise",), "its priors cover only Gaussian components"),
    ("variational Bayes", ("a criterion",), "it compares models by their lower bound"),
    (
        "variational Bayes",
        ("a partly shared covariance",),
        "a shared volume, shape or orientation has no conjugate prior",
    ),
    ("factor covariance", ("measurement errors",), "they need each row's whole covariance matrix"),
    ("a GPU", ("noise", "measurement errors"), "only the CPU has kernels for them"),
    ("fixed components", ("a partly shared covariance",), "they would fix a part of every other component"),
    ("principal components", ("measurement errors",), "the errors are those of the columns"),
    ("principal components", ("dropping rows with gaps",), "the axes give such rows a place, which has no gaps"),
    ("fixed parameters", ("repeats",), "each refit makes its own start"),
)


def refuse_conflicts(used: Collection[str]) -> None:
    """Raise InputError if two of the options, named as in CONFLICTS, cannot go together."""
    for first, others, reason in CONFLICTS:
        for second in others:
            if first in used and second in used:
                raise InputError(f"A fit cannot have both {first} and {second}: {reason}. Leave one of them out.")
