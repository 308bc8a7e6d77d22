"""The metadata in a detector's file, which every report quotes."""

from pydantic import BaseModel

from rigkit_plugins.ct.training_config import CtTrainingConfig


class ModelCard(BaseModel):
    """A detector's training configuration, classes, training data and measured performance."""

    recipe: CtTrainingConfig
    classes: list[str]
    trained_on: str
    measured: str = "Its recall has not been measured on patients that it was not trained on."

    @property
    def notice(self) -> str:
        return (
            f"The detector was trained on {self.trained_on}. {self.measured} "
            "Finding nothing does not mean that nothing is there. This is research software, not a diagnosis."
        )
