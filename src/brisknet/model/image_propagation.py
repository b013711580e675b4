"""The operations that take a batch through a network's image stages, and its errors back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from brisknet.data.dataset import FEATURES
from brisknet.model.augmentation import Augmentation
from brisknet.model.network import INPUT
from brisknet.model.stages import Extent, Intake, Stage
from brisknet.model.step import (
    Advance,
    Drop,
    DropBackward,
    Dropout,
    Flatten,
    GatherImages,
    Operation,
    Retrace,
    Unflatten,
    error_of,
)


@dataclass(frozen=True)
class ImagePath:
    stages: tuple[Stage, ...]
    training: bool = False
    dropout: Mapping[str, Dropout] = field(default_factory=dict)
    """By the stage that it follows."""
    augmentation: Augmentation = field(default_factory=Augmentation)

    def forward(self) -> Iterator[Operation]:
        source = ""
        for stage in self.stages:
            if isinstance(stage, Intake):
                yield GatherImages(stage, FEATURES, self.augmentation)
            else:
                yield Advance(stage, source, self.training)
            source, _ = self._passed_on(stage)
            if source != stage.name:
                yield Drop(stage.name, source, self.dropout[stage.name])
        yield Flatten(source, INPUT)

    @property
    def learns(self) -> bool:
        return any(stage.learnt() for stage in self.stages)

    @property
    def last_activation(self) -> str:
        """Of the values that the dense layers read."""
        return self._passed_on(self.stages[-1])[1]

    def backward(self) -> Iterator[Operation]:
        """From the errors of the flattened features, down to the lowest stage that learns."""
        lowest = next(number for number, stage in enumerate(self.stages) if stage.learnt())
        yield Unflatten(error_of(INPUT), error_of(self._passed_on(self.stages[-1])[0]))
        for number in reversed(range(lowest, len(self.stages))):
            stage = self.stages[number]
            assert not isinstance(stage, Intake)
            if dropout := self.dropout.get(stage.name):
                errors = error_of(self._passed_on(stage)[0]), error_of(stage.name)
                yield DropBackward(*errors, dropout, stage.name, stage.activation)
            source, activation = self._passed_on(self.stages[number - 1])
            output = error_of(source) if number > lowest else None
            yield Retrace(stage, source, error_of(stage.name), output, activation)

    def _passed_on(self, stage: Stage) -> tuple[str, str]:
        """The buffer that is read next, and the activation that its errors go back through."""
        if stage.name in self.dropout:
            return _dropped(stage), "identity"
        return stage.name, stage.activation


def extents(stages: tuple[Stage, ...]) -> dict[str, Extent]:
    values = {name: stage.result for stage in stages for name in (stage.name, _dropped(stage))}
    return values | {error_of(name): extent for name, extent in values.items()}


def _dropped(stage: Stage) -> str:
    return f"{stage.name}.dropped"
