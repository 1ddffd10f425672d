"""How many bits a row's gradient and Hessian get. One word a row is twice as fast as two."""

from dboost.data.survey import Survey
from dboost.kernels.packing import FULL, SHORT, UNIT_HESSIANS, Packing
from dboost.losses import LogLoss
from dboost.settings import Settings
from dboost.training.objective import Objective

_FEWEST_VALUES_TO_SHORTEN = 1_000_000


def choose_packing(survey: Survey, objective: Objective, settings: Settings) -> Packing:
    loss, recipe = objective.loss, survey.recipe
    if recipe.roles.weight is not None or objective.class_weights is not None:
        return FULL
    if loss.has_unit_hessians and not settings.samples_by_gradient:
        return UNIT_HESSIANS
    # Log loss bounds its derivatives, so no row can dwarf the others, and the noise of unbiased
    # rounding lies far below that of the labels.
    n_values = survey.n_rows * len(recipe.binning.features)
    n_values *= loss.n_outputs(len(objective.classes or ()))
    return SHORT if type(loss) is LogLoss and n_values >= _FEWEST_VALUES_TO_SHORTEN else FULL
