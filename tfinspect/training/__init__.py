"""Run scenarios. A scenario is a file with a docstring and a function `teach(lesson)`."""

from tfinspect.training.data import Data
from tfinspect.training.lesson import Lesson
from tfinspect.training.run import History, Run

__all__ = ["Data", "History", "Lesson", "Run"]
