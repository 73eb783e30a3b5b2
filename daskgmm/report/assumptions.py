"""What a fit assumed beyond its covariance family, in words."""

from daskgmm.model.fitted import FittedModel
from daskgmm.report.text import percent
from daskgmm.text import listing


def assumptions(model: FittedModel) -> str:
    """Clauses to end a sentence with, each after a comma."""
    mixture, settings = model.mixture, model.facts.get("settings", {})
    said = []
    if mixture.posterior is not None:
        said.append(f"by variational Bayes, which left {mixture.spare.sum() or 'none'} empty")
    if mixture.noise is not None:
        said.append(f"beside {percent(mixture.noise.weight)} uniform noise")
    if "errors" in model.features.selection:
        said.append("for the true values under the measurement errors")
    if settings.get("prior") is not None:
        said.append("under a conjugate prior")
    if fixed := settings.get("fixed"):
        said.append(f"with {listing(item if isinstance(item, str) else f'component {item}' for item in fixed)} fixed")
    return "".join(f", {text}" for text in said)
