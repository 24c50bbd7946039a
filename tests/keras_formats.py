"""Run a test with each generation of Keras and each format that holds a whole model."""

from typing import Any, NamedTuple

import keras
import pytest
import tf_keras


class Saving(NamedTuple):
    generation: Any
    ending: str

    @property
    def library(self):
        """That generation of Keras, with its generated names starting afresh."""
        self.generation.backend.clear_session()
        return self.generation

    def save(self, model, name="model"):
        model.save(f"{name}.{self.ending}")
        return f"{name}.{self.ending}"


each_keras_format = pytest.mark.parametrize(
    "saving",
    [Saving(generation, ending) for generation in (keras, tf_keras) for ending in ("keras", "h5")],
    ids=lambda each: f"{each.generation.__name__}-{each.ending}",
)
