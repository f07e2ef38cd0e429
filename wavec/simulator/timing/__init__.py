"""A model of one CDNA compute unit in time, which predicts how busy a loop keeps the matrix cores."""

from .hardware import RATES
from .kernels import loop_statements, predict
from .occupancy import Resources, resources
from .prediction import Prediction
from .words import predict_loop

__all__ = ["RATES", "Prediction", "Resources", "loop_statements", "predict", "predict_loop", "resources"]
