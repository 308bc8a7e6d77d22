"""Compares what the robot said with what it was shown."""

from rigkit import Analyzer, Input, Text
from rigkit_plugins.digits.announce import format_speech


class Score(Analyzer):
    """A card is correct if its digits, and nothing else, were said exactly once while it was shown."""

    inputs = {
        "text": Input(Text, "What was read in each image", event=True),
        "card": Input(
            Text, "A card's true digits when it is shown, and empty when it is removed", event=True, optional=True
        ),
        "heard": Input(Text, "All that has been said since then", optional=True),
    }
    quick = True

    def reset(self, seed: int) -> None:
        self._image_count = 0
        self._card_count = 0
        self._correct_count = 0
        self._false_alarm_count = 0
        self._card = ""
        self._transcript: str | None = None

    def _count_outcomes(self) -> tuple[int, int]:
        """Return the numbers of correct cards and of false alarms, including the current interval."""
        is_correct = bool(self._card) and self._transcript == format_speech(self._card)
        is_false_alarm = bool(self._transcript and not self._card)
        return self._correct_count + is_correct, self._false_alarm_count + is_false_alarm

    def analyze(self, card: str | None, heard: str | None) -> None:
        self._image_count += 1
        if card is not None:
            self._correct_count, self._false_alarm_count = self._count_outcomes()
            self._card = card
            self._card_count += bool(card)
        self._transcript = heard

    def metrics(self) -> dict[str, int]:
        """The card counts are present only with a simulated room, which supplies the ground truth."""
        correct_count, false_alarm_count = self._count_outcomes()
        counts = {"cards": self._card_count, "cards_correct": correct_count, "spoke_without_card": false_alarm_count}
        return ({} if self._transcript is None else counts) | {"pictures": self._image_count}
