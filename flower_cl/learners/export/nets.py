"""Exports a net as a ``torch.export`` program and, for tables, a Pipeline that feeds it."""

import copy
import io
from functools import cached_property

import numpy as np
import torch
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import Tensor, nn

from flower_cl.data.features import Features
from flower_cl.errors import SetupError
from flower_cl.learners.blending import ColumnCalibrations
from flower_cl.learners.calibration import TINY, Calibration
from flower_cl.learners.export.pipelines import Part, given_shape, net_pipeline, reading_steps
from flower_cl.learners.export.portable import Net
from flower_cl.learners.nets.outputs import answers_in
from flower_cl.learners.nets.weights import plainly_weighted
from flower_cl.learners.pytorch import PREDICTION_BATCH, TorchLearner, head_of, traits_of
from flower_cl.tasks import Task


class Scaling(nn.Module):
    """Imputes and scales the numbers, which are the first columns, as the encoder does."""

    def __init__(self, numbers: Pipeline) -> None:
        super().__init__()
        imputer, scaler = numbers
        self.medians = nn.Parameter(torch.tensor(imputer.statistics_))
        self.centres = nn.Parameter(torch.tensor(scaler.mean_))
        self.spreads = nn.Parameter(torch.tensor(scaler.scale_))
        self.flagged = imputer.indicator_.features_.tolist()

    def forward(self, rows: Tensor) -> Tensor:
        """Compute in 64 bits, which the parameters have, whatever the rows' type."""
        count = len(self.medians)
        numbers = rows[:, :count]
        missing = ~numbers.isfinite()
        filled = torch.where(missing, self.medians, numbers)
        flags = [missing[:, position : position + 1] for position in self.flagged]
        scaled = (torch.cat([filled, *flags], dim=1) - self.centres) / self.spreads
        return torch.cat([scaled, rows[:, count:]], dim=1).float()


class PixelScaling(nn.Module):
    """Scales the range of the images' values to 0 and 1, as ``Pixels`` does."""

    def __init__(self, black: float, white: float) -> None:
        super().__init__()
        self.black = black
        self.white = white

    def forward(self, images: Tensor) -> Tensor:
        """Give the pixels that the net takes."""
        return (images.clamp(min=self.black) - self.black) / (self.white - self.black)


class Predicting(nn.Module):
    """Wraps a net in its input's scaling, and in its probabilities or the target's units."""

    def __init__(self, learner: TorchLearner, features: Features) -> None:
        super().__init__()
        self.net = plainly_weighted(learner.module).cpu()
        self.positions = features.positions if _takes_arrays(features) else None
        self.scaling = None
        if features.encoder is not None and features.encoder.numbers is not None:
            self.scaling = Scaling(features.encoder.numbers)
        self.net_type = learner.dtype
        self.ending = traits_of(learner).ending
        self.head = head_of(learner)

    def forward(self, rows: Tensor) -> Tensor:
        """Give a column for each of the task's outputs."""
        if self.positions is not None:
            rows = rows[:, self.positions]
        if self.scaling is not None:
            rows = self.scaling(rows).to(self.net_type)
        answers = answers_in(self.net(rows), rows.shape[0], self.head.widths)
        return self.head.read(answers, self.ending)


class Calibrating(nn.Module):
    """Calibrates a net's probabilities, in 64 bits as ``Calibration`` does."""

    def __init__(self, calibration: Calibration) -> None:
        super().__init__()
        self.slope = calibration.slope
        self.doubt = calibration.doubt
        self.shift = nn.Parameter(torch.tensor(calibration.shift, dtype=torch.float64))
        self.mix = nn.Parameter(torch.tensor(calibration.mix, dtype=torch.float64))

    def forward(self, probabilities: Tensor) -> Tensor:
        """Give the calibrated probabilities."""
        logs = (probabilities.double() + TINY).log()
        shares = (self.slope * logs + self.shift).softmax(dim=1)
        return ((1 - self.doubt) * shares + self.doubt * self.mix).float()


class CalibratingColumns(nn.Module):
    """Calibrates some of a net's labels, in 64 bits as ``ColumnCalibrations`` does."""

    def __init__(self, calibrations: ColumnCalibrations) -> None:
        super().__init__()
        self.places, *values = calibrations
        self.values = nn.Parameter(torch.tensor(values, dtype=torch.float64))

    def forward(self, probabilities: Tensor) -> Tensor:
        """Give the probabilities of all the labels."""
        slope, shift, doubt, mix = self.values.unbind()
        shares = probabilities[:, self.places].double()
        logits = slope * ((shares + TINY).log() - (1 - shares + TINY).log()) + shift
        corrected = probabilities.float().clone()
        corrected[:, self.places] = ((1 - doubt) * logits.sigmoid() + doubt * mix).float()
        return corrected


class Blending(nn.Module):
    """The weighted mean of two nets' columns, as ``blended`` takes it."""

    def __init__(self, together: nn.Module, alone: nn.Module, shares: list[float]) -> None:
        super().__init__()
        self.together = together
        self.alone = alone
        self.shares = nn.Parameter(torch.tensor(shares), requires_grad=False)

    def forward(self, rows: Tensor) -> Tensor:
        """Give each column, from the one net that has learned it or from both."""
        together, alone = self.together(rows), self.alone(rows)
        mean = (1 - self.shares) * together + self.shares * alone
        return torch.where(alone.isnan(), together, torch.where(together.isnan(), alone, mean))


class Program:
    """A net to trace: the ``content`` of its model.pt2, and the shape and type of its input."""

    def __init__(self, part: Part, task: Task) -> None:
        learner, features, calibration, by_column = part
        assert isinstance(learner, TorchLearner)
        if learner.inputs is not None:
            raise SetupError(
                "This net's rows go through its inputs function, which model.pt2 can't hold. Use "
                "it through flower_cl.load, or save the trained net, model.learner.module, with "
                "torch.save or save_pretrained. Its outputs are in the order of model.classes_."
            )
        self._features = features
        self._task = task
        net = Predicting(learner, features)
        self._scales = net.scaling is not None
        self._net: nn.Module = net
        if calibration is not None:
            self._net = nn.Sequential(net, Calibrating(calibration))
        if by_column is not None:
            self._net = nn.Sequential(net, CalibratingColumns(by_column))
        pixels = None if features.media is None else features.media.pixels
        if pixels is not None and pixels.white is not None:
            self._net = nn.Sequential(PixelScaling(pixels.black, pixels.white), self._net)
        self._net.eval().requires_grad_(False)
        self.shape = _input_shape(features)
        self.dtype = learner.dtype
        if learner.has_embedding and self._takes(torch.long):
            self.dtype = torch.long

    @cached_property
    def content(self) -> bytes:
        """The traced program."""
        return self._traced(self._net)

    def blended_with(self, alone: "Program", shares: list[float]) -> bytes | None:
        """The traced mean of this net and another. None if they encode their rows differently."""
        if (self.shape, self.dtype) != (alone.shape, alone.dtype):
            return None
        return self._traced(Blending(self._net, alone._net, shares))

    def pipeline(self) -> Pipeline | None:
        """Build the Pipeline that holds the program, for rows that no tensor can hold."""
        features = self._features
        media = features.media
        if (features.schema if media is None else media.words) is None:
            return None
        steps = reading_steps(features)
        if features.encoder is not None:
            steps.append(("encode", _leaving_numbers(features.encoder.transformer)))
        dtype = torch.float64 if self._scales else self.dtype
        return net_pipeline(steps, Net(self.content, dtype, PREDICTION_BATCH), self._task)

    def _takes(self, dtype: torch.dtype) -> bool:
        try:
            self._net(torch.zeros(2, *self.shape, dtype=dtype))
        except RuntimeError:
            return False
        return True

    def _traced(self, net: nn.Module) -> bytes:
        example = torch.zeros(2, *self.shape, dtype=self.dtype)
        any_number_of_rows = ({0: torch.export.Dim("rows")},)
        buffer = io.BytesIO()
        try:
            program = torch.export.export(net, (example,), dynamic_shapes=any_number_of_rows)
            torch.export.save(program, buffer)
        except Exception as error:  # tracing runs the user's code
            cause = str(error).strip().partition("\n")[0]
            raise SetupError(
                f"torch.export can't trace this net: {cause:.300}\nIts forward must not branch on "
                "the values or the number of its rows. In place of len(x), write x.shape[0]."
            ) from error
        return buffer.getvalue()


def _takes_arrays(features: Features) -> bool:
    return features.schema is None and features.media is None


def _input_shape(features: Features) -> tuple[int, ...]:
    if features.schema is None or features.media is not None:
        return given_shape(features)
    if features.encoder is None:
        return features.shape
    numbers = features.encoder.numbers
    indicators = 0 if numbers is None else len(numbers[0].indicator_.features_)
    return (features.size - indicators,)  # the program adds the indicators of missing values


def _leaving_numbers(encoder: ColumnTransformer) -> ColumnTransformer:
    """Copy a fitted encoder without its imputer and scaler, whose work the program does."""
    (name, _, columns), *others = encoder.transformers_
    changed = copy.copy(encoder)
    unchanged = FunctionTransformer(np.asarray).set_output(transform="default")
    changed.transformers_ = [(name, unchanged, columns), *others]
    return changed
