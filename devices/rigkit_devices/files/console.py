"""An actuator that prints each text on its own line."""

from rigkit import Actuator, Input, Text
from rigkit.kit.value_format import escape_control_characters


class Print(Actuator):
    inputs = {
        "text": Input(Text, "The text to print", event=True),
        "label": Input(Text, "A prefix, such as a file name", optional=True),
    }
    real = False

    def write(self, text: str, label: str | None) -> dict[str, str | None]:
        line = text if label is None else f"{label}: {text}"
        print(escape_control_characters(line), flush=True)
        return {"text": text, "label": label}

    def stop(self, now: float) -> bool:
        return True
