"""The entry points of training, which wire the other layers together."""

from dboost.training.api import cv, prepare, train
from dboost.training.dataset import Dataset

__all__ = ["Dataset", "cv", "prepare", "train"]
