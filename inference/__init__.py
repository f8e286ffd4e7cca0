"""Running a trained model: back ends, evaluation, and the base of the predictors."""
