"""The success-story algorithm: undo changes of the prior that did not speed up reward."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from jaxals.priors.interface import AnyPrior


class Tag(NamedTuple):
    time: int
    reward: Fraction
    prior: AnyPrior  # as it was before the change that followed
    change: int  # the index of that change, from 0


@dataclass
class SuccessStory:
    """Time and reward are exact numbers, so no rounding decides what is undone."""

    time: int = 0
    reward: Fraction = Fraction(0)
    tags: list[Tag] = field(default_factory=list)
    changes: int = 0

    def record(
        self, prior: AnyPrior, steps: int, reward: float | Fraction
    ) -> tuple[AnyPrior, list[int]]:
        """Account for one search, undo what did not speed up reward, and tag the next change.

        Returns the prior to continue from, and the indices of the changes undone.
        """
        self.time += steps
        self.reward += Fraction(reward)
        undone = []
        while self.tags and not self._is_last_tag_successful():
            tag = self.tags.pop()
            prior = tag.prior
            undone.append(tag.change)
        self.tags.append(Tag(self.time, self.reward, prior, self.changes))
        self.changes += 1
        return prior, undone

    def _is_last_tag_successful(self) -> bool:
        top = self.tags[-1]
        time, reward = self.tags[-2][:2] if len(self.tags) > 1 else (0, Fraction(0))
        # The two rates are cross-multiplied, because the time since a tag can be 0.
        since_top = (self.reward - top.reward) * (self.time - time)
        return since_top > (self.reward - reward) * (self.time - top.time)
