"""Debounces a stream of readings into one announcement for each card."""

from math import inf

from pydantic import Field

import rigkit
from rigkit import Input, Output, Policy, Text


def format_speech(text: str) -> str:
    """Return `text` as it is spoken: digit by digit, with a pause between rows."""
    return ", ".join(" ".join(row) for row in text.split("/"))


class Announce(Policy):
    """A reading that changes while the card stays in view must last three times as long to count as a new card."""

    class Settings(rigkit.Settings):
        confirm: int = Field(3, ge=1, le=1000)
        """How many consecutive images must agree."""
        forget: float = Field(1.0, ge=0, le=3600)
        """Seconds without writing after which the same digits are a new card."""

    settings: Settings
    inputs = {"text": Input(Text, "What was read in each image", event=True)}
    outputs = {
        "text": Output(Text, "A new card's digits", event=True),
        "speech": Output(Text, "The same, to be spoken one by one", event=True),
    }

    def reset(self, seed: int) -> None:
        self._announced_text = ""
        self._previous_text = ""
        self._repeat_count = 0
        self._empty_since = inf

    def act(self, now: float, text: str) -> dict[str, str] | None:
        self._repeat_count = self._repeat_count + 1 if text == self._previous_text else 1
        self._previous_text = text
        self._empty_since = inf if text else min(self._empty_since, now)
        if now - self._empty_since >= self.settings.forget:
            self._announced_text = ""
        required_count = self.settings.confirm * (3 if self._announced_text else 1)
        if text in ("", self._announced_text) or self._repeat_count < required_count:
            return None
        self._announced_text = text
        return {"text": text, "speech": format_speech(text)}
