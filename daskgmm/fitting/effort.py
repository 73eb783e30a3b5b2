"""The cost model, and every budget of a fit.

Effort follows a model of the cost and never a clock, so fits are reproducible. No budget loosens the stop.
"""

from daskgmm.fitting.settings import Settings, Shape
from daskgmm.model.covariances import Dense

# The sample. Its own error, P/2n a row, is what the passes must remove.
SAMPLE_ROWS = 200_000
SAMPLE_BYTES = 96_000_000
GUIDING_ROWS = 4  # For each parameter. With fewer, the sample says little of where the whole data's optimum is.
TEXTBOOK_SAMPLE_ROWS = 50_000  # Textbook EM needs a sample only for its start.
SEARCH_ROWS = 20_000  # Clusters too rare for these are sought among the worst explained rows.
SEARCH_ROWS_A_COMPONENT = 300
LADDER_ROWS = 30_000  # Every K is judged on the same rows, when the fit chooses it.
ROWS_TO_SPARE = 5  # Times the fewest rows that leave no covariance singular.
WORST_ROWS, WORST_CELLS = 8192, 524_288  # Every task of a pass may return so many.
TEMPORARY_CELLS = 524_288  # Arrays of rows x components are made in pieces that stay in the cache.
MOST_LEAVES = 32  # Pieces of one E-step on the sample, for as many threads.

# Candidate lists.
RANKS = 6  # Each row's likeliest components. With 4, rows find their way to better ones too slowly.
RELISTING = 4  # Iterations on one set of lists. It is the stop's window, so each window has one relisting.

# Iterations.
SHORT_RUN = 3  # Enough to tell what a move is worth.
LONG_RUN = 25  # Enough to rank starts.
INNER_RUN = 100  # On the sample, between two passes or two checkpoints.
MOST_ITERATIONS, MOST_PASSES = 2000, 50
UNGUIDED_PASSES = 8  # Such a fit is either done by then, or would take hundreds.

# Starts.
LEAST_SECONDS = 0.5  # Nobody minds this wait, however small the data.
MOST_STARTS = 12
AGREEING_STARTS = 5  # When so many reach the best optimum, no more are tried. Three often agree on a lesser one.
MANY_CANDIDATES = 50  # Past this, only the K beside each family's best get a search of their own.
STEPS_A_START = 150
CALL_SECONDS = 1e-4  # What an E-step or an M-step costs in the interpreter.

# Seconds on one core, fitted to the kernel: to load a value, and then for each component.
_VALUE_SECONDS, _COMPONENT_SECONDS, _SQUARE_SECONDS, _PRODUCT_SECONDS = 1e-9, 6e-10, 1e-10, 2e-11
_SORT_SECONDS = 5e-8  # To sort a row into its group.
_SLOW_STEP_SECONDS = 5e-3  # A fit takes some hundreds of steps, so from here on its time is felt.


def row_seconds(shape: Shape, n_features: int, densities: float | None = None) -> float:
    """One row's E-step on one core, on all the components or on so many."""
    densities = densities or shape.n_components
    products: float = n_features if shape.family.form is Dense else 0
    if shape.family.tied:  # A tied covariance whitens each row once.
        products /= densities
    a_feature = _SQUARE_SECONDS * (1 + shape.n_factors) + _PRODUCT_SECONDS * products
    return n_features * _VALUE_SECONDS + densities * (_COMPONENT_SECONDS + n_features * a_feature)


def leaf_seconds(n_parameters: int) -> float:
    """A thread's piece of an E-step must repay, ten times over, its call and its set of statistics."""
    return 10 * (CALL_SECONDS + 10 * _VALUE_SECONDS * n_parameters)


def _rows_needed(shape: Shape, n_features: int) -> int:
    return (
        ROWS_TO_SPARE * shape.n_components * max(shape.family.rows_needed(n_features, shape.n_factors), ROWS_TO_SPARE)
    )


def sample_size(settings: Settings, n_features: int) -> int:
    """It follows the model, not the data."""
    useful = TEXTBOOK_SAMPLE_ROWS if settings.algorithm == "em" else SAMPLE_ROWS
    affordable = SAMPLE_BYTES // (8 * (n_features + 2))
    shapes = [shape if settings.components else shape._replace(n_components=2) for shape in settings.shapes(n_features)]
    usual = min(useful, affordable)
    n_parameters = max(shape.family.n_parameters(shape.n_components, n_features, shape.n_factors) for shape in shapes)
    guiding = min(GUIDING_ROWS * n_parameters, 2 * usual) * (settings.algorithm == "auto")
    return max(usual, guiding, *(_rows_needed(shape, n_features) for shape in shapes))


def start_rows(shape: Shape, n_features: int) -> int:
    """Those that k-means clusters."""
    return max(SEARCH_ROWS, _rows_needed(shape, n_features))


def search_rows(shape: Shape, n_features: int) -> int:
    return max(SEARCH_ROWS, SEARCH_ROWS_A_COMPONENT * shape.n_components, 2 * _rows_needed(shape, n_features))


def is_unguided(n_parameters: int, n_sampled: int) -> bool:
    """Whether the sample's own error is so large that a pass is worth only a few iterations."""
    return n_sampled < 2 * GUIDING_ROWS * n_parameters


def calibration_rows(shape: Shape, n_features: int) -> int:
    """Those that anomaly tables are made from. Each is scored on all the components, several times."""
    return max(SEARCH_ROWS, int(LEAST_SECONDS / SHORT_RUN / row_seconds(shape, n_features)))


def worst_rows(n_features: int) -> int:
    return min(WORST_ROWS, WORST_CELLS // n_features + 1)


def affordable_starts(shape: Shape, n_features: int, n_searched: int, n_rows: int, n_candidates: int) -> int:
    """As many as cost about two passes over `n_rows`, shared among the candidates."""
    seconds = row_seconds(shape, n_features)
    budget = (LEAST_SECONDS + 2 * n_rows * seconds) / n_candidates**0.5
    return max(1, min(int(budget / STEPS_A_START / (2 * CALL_SECONDS + n_searched * seconds)), MOST_STARTS))


def useful_threads(shape: Shape, n_features: int, n_rows: int) -> int:
    """For runs of EM side by side. While one is in the interpreter, the others can only be in the kernel."""
    return 1 + int(n_rows * row_seconds(shape, n_features) / CALL_SECONDS)


def lists_pay(shape: Shape, n_features: int, n_rows: int, short: float, long: float) -> bool:
    """Whether an iteration on lists of these mean lengths, with its part of a relisting, takes half the time."""
    relisting = 2 * row_seconds(shape, n_features, long) + _SORT_SECONDS + 10 * CALL_SECONDS / n_rows
    return row_seconds(shape, n_features, short) + relisting / RELISTING < row_seconds(shape, n_features) / 2


def affords_kmeans(shape: Shape, n_features: int, n_searched: int) -> bool:
    """A fresh start has no candidate lists to inherit, so it evaluates every component on every row."""
    return n_searched * row_seconds(shape, n_features) < LEAST_SECONDS


def routing_pays(shape: Shape, n_features: int, n_rows: int) -> bool:
    """Whether a pass through a router, and the making of that, takes half the time. Its lists grow as √K."""
    routed = row_seconds(shape, n_features, 8 * shape.n_components**0.5) + 2 * _SORT_SECONDS
    exact = row_seconds(shape, n_features)
    return routed + exact * search_rows(shape, n_features) / n_rows < exact / 2


def _step_seconds(settings: Settings, n_sampled: int, n_features: int) -> float:
    return n_sampled * max(row_seconds(shape, n_features) for shape in settings.shapes(n_features))


def repays_float32(settings: Settings, n_sampled: int, n_features: int) -> bool:
    """A quick fit would not repay compiling the kernel for a second precision."""
    return _step_seconds(settings, n_sampled, n_features) > _SLOW_STEP_SECONDS


def repays_tasks(settings: Settings, n_sampled: int, n_features: int) -> bool:
    """Whether the work on the sample outweighs sending it to the workers. Textbook EM has none."""
    return settings.algorithm == "auto" and _step_seconds(settings, n_sampled, n_features) > 10 * _SLOW_STEP_SECONDS
