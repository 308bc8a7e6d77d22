"""The world of a simulated NAO: a room in which cards of digits are shown one after another."""

from math import cos, inf, sin
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

import rigkit
from rigkit import Array, Finished, InputError, Output, Pixels, Text, World
from rigkit_devices.nao import rendering, strokes
from rigkit_devices.nao.samples import read_samples

Distance = Annotated[float, Field(ge=0.15, le=5)]
Count = Annotated[int, Field(ge=1, le=12)]
Digits = Annotated[str, Field(pattern=r"^[0-9]{1,12}$", coerce_numbers_to_str=False)]
_MAX_TRANSCRIPT_LENGTH = 200
_MAX_CARD_ANGLE = 0.65
"""A card is held far enough away to subtend at most this width, rad."""


def compute_rotation(yaw: float, pitch: float) -> Array:
    """Return the right, down and forward axes of a head at `yaw` and `pitch`, as columns in the frame of one at 0."""
    yaw_rotation = np.array([[cos(yaw), 0, -sin(yaw)], [0, 1, 0], [sin(yaw), 0, cos(yaw)]])
    pitch_rotation = np.array([[1, 0, 0], [0, cos(pitch), sin(pitch)], [0, -sin(pitch), cos(pitch)]])
    return np.asarray(yaw_rotation @ pitch_rotation)


class Card(NamedTuple):
    text: str
    image: Pixels
    pixel_to_world: Array
    """Maps a pixel's (column, row, 1) to its position, m."""
    direction: tuple[float, float]
    """The yaw and pitch of its centre."""


class Room(World):
    """A card is removed soon after anything is said, or at the timeout `patience`. The run ends after the last."""

    class Settings(rigkit.Settings):
        cards: Annotated[int, Field(ge=0, le=100_000)] | list[Digits] = 5
        """How many random cards to show, or each one's digits, in quotes. With none, the room stays empty."""
        length: tuple[Count, Count] = (1, 4)
        """The minimum and maximum number of digits on a random card."""
        writing: Path | None = None
        """A directory of images of single digits, or MNIST's, whose test set is used. By default they are generated."""
        height: float = Field(0.06, ge=0.005, le=0.3)
        """Of the digits, m."""
        distance: tuple[Distance, Distance] = (0.3, 1.0)
        """The minimum and maximum distance of a card, m. A long one is held far enough to fit in the view."""
        spread: float = Field(0.9, ge=0, le=2)
        """How far to either side a card may be, rad."""
        slant: float = Field(0.45, ge=0, le=1)
        """The maximum rotation of a card about each of its edges, rad. It rolls by up to a third of that."""
        clutter: int = Field(120, ge=0, le=2000)
        """The number of objects in the room."""
        patience: float = Field(20.0, gt=0, le=3600)
        """The timeout after which a card that gets no answer is removed, s."""
        linger: float = Field(2.0, ge=0, le=3600)
        """Seconds for which a card stays after an answer."""
        pause: float = Field(1.5, ge=0, le=3600)
        """Seconds between two cards."""

        @model_validator(mode="after")
        def _check_ranges(self) -> Self:
            if self.length[0] > self.length[1] or self.distance[0] > self.distance[1]:
                raise ValueError("`length` and `distance` are [minimum, maximum]")
            return self

    settings: Settings
    outputs = {
        "card": Output(Text, "The digits of a card when it is shown, and empty when it is removed", event=True),
        "heard": Output(Text, "All that has been said since then"),
    }

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.finishes = bool(settings.cards)
        self._samples = None if settings.writing is None else read_samples(settings.writing, self.warn)
        self._digits = list(range(10)) if self._samples is None else sorted(set(self._samples.labels.tolist()))
        required_digits = "" if isinstance(settings.cards, int) else "".join(settings.cards)
        missing_digits = set(map(int, required_digits)) - set(self._digits)
        if missing_digits:
            raise InputError(f"{settings.writing} has no image of a {min(missing_digits)}.")

    def reset(self, seed: int) -> None:
        self.panorama = rendering.render_panorama(self.settings.clutter, self.rng)
        self.card: Card | None = None
        self._transcript = ""
        self._shown_count = 0
        self._now = 0.0
        self._next_change_time = 0.0 if self.settings.cards else inf

    def _sample_ink(self, digit: int) -> Pixels:
        if self._samples is None:
            return strokes.render_digit(digit, self.rng, 96, self.rng.uniform(0.05, 0.1))
        index = int(self.rng.choice(np.flatnonzero(self._samples.labels == digit)))
        return self._samples.inks[index]

    def show_card(self, text: str) -> Card:
        """Replace the current card with one of the digits `text` at a random pose, and return it."""
        settings = self.settings
        rng = self.rng
        image = rendering.render_card([self._sample_ink(int(digit)) for digit in text], settings.height, rng)
        size = np.array(image.shape[1::-1])
        distance = max(rng.uniform(*settings.distance), size[0] / rendering.PIXELS_PER_METRE / _MAX_CARD_ANGLE)
        direction = rng.uniform(-settings.spread, settings.spread), rng.uniform(-0.15, 0.2)
        *slant, roll = rng.uniform(-settings.slant, settings.slant, 3) * (1, 1, 1 / 3)
        rolled_axes = np.array([[cos(roll), -sin(roll)], [sin(roll), cos(roll)], [0, 0]])
        pixel_axes = compute_rotation(*direction) @ compute_rotation(*slant) @ rolled_axes
        pixel_axes /= rendering.PIXELS_PER_METRE
        origin = compute_rotation(*direction)[:, 2] * distance - pixel_axes @ size / 2
        self.card = Card(text, image, np.column_stack([pixel_axes, origin]), direction)
        return self.card

    def on_speech(self, text: str) -> None:
        """Record that the robot said `text`, and schedule the removal of the current card."""
        self._transcript = f"{self._transcript}; {text}".removeprefix("; ")[-_MAX_TRANSCRIPT_LENGTH:]
        if self.card is not None:
            self._next_change_time = min(self._next_change_time, self._now + self.settings.linger)

    def advance(self, now: float) -> dict[str, str]:
        self._now = now
        if now < self._next_change_time:
            return {"heard": self._transcript}
        self._transcript = ""
        return {"card": self._switch_card(now), "heard": ""}

    def _switch_card(self, now: float) -> str:
        """Remove the current card or, if there is none, show the next. Returns the digits now in view."""
        settings = self.settings
        if self.card is not None:
            self.card = None
            self._next_change_time = now + settings.pause
            return ""
        if self._shown_count == (settings.cards if isinstance(settings.cards, int) else len(settings.cards)):
            raise Finished("every card has been shown")
        digit_count = self.rng.integers(*settings.length, endpoint=True)
        random_text = "".join(map(str, self.rng.choice(self._digits, digit_count)))
        text = random_text if isinstance(settings.cards, int) else settings.cards[self._shown_count]
        self._shown_count += 1
        self._next_change_time = now + settings.patience
        return self.show_card(text).text
