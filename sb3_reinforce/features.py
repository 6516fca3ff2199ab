"""Feature extractors: observation normalisation, and those of the Pong and Atari presets."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN, create_mlp
from torch import nn

from sb3_reinforce.arrays import compute_tanh, is_exporting
from sb3_reinforce.bulk import add_bulk_samples
from sb3_reinforce.integrations.private_api import CpuModule
from sb3_reinforce.statistics import Statistics

__all__ = ["CoarseFrames", "PaddleFrames", "SmallCNN", "Standardize"]

# A bulk is resolved on its own where it is this much narrower than the scale before it.
BULK_SCALE_RATIOS = 3, 16  # of all steps, and of early ones
MIN_RELATIVE_STD = 2e-7  # below this, an input differs from a constant by float32's rounding alone
# Where a term turns logarithmic, and its bound. A bulk's term leaves room for the first term's tail.
COMPRESSION, BULK_COMPRESSION = (3.0, 15.0), (3.0, 5.0)
MIN_VECTORIZED_FLOATS, MIN_NUMPY_FLOATS = 2**10, 2**13  # from these sizes on, a faster form pays its overhead


class Standardize(CpuModule, BaseFeaturesExtractor):
    """
    Observation normalisation: scales each input by its mean and std over all earlier batches.

    Unlike ``VecNormalize`` it is constant during a batch, and is saved inside the model. Like batch
    normalisation it updates its statistics in training mode, but it starts in evaluation mode. A state dict
    that lacks its statistics turns it into the identity.

    :param observation_space: The space of the inputs, which are flattened
    :param robust: Resolve inputs of any scale, also beside outliers or a state that diverges, and compress
        large values logarithmically. Otherwise a std counts as at least 10⁻⁴, and `clip` is 10 by default
    :param clip: Use the mean and the std alone, and clip at ± this value in place of the compression
    :ivar compresses: Whether it has no clip
    :ivar early_mask: Which of the steps of the next call in training mode are early in their episodes
    """

    sums: th.Tensor
    """The `Statistics` of each input. They stay on the CPU, since not every device has float64."""
    bulk_sums: th.Tensor
    clip: th.Tensor
    """0 stands for the compression."""
    is_frozen: th.Tensor
    early_mask: np.ndarray | None = None
    _cache: tuple = ()

    def __init__(
        self, observation_space: spaces.Space, robust: bool = False, clip: float | None = None
    ) -> None:
        super().__init__(observation_space, get_flattened_obs_dim(observation_space))
        bulk_shape = len(BULK_SCALE_RATIOS), 3, self.features_dim
        self.register_buffer("sums", th.zeros(3, self.features_dim, dtype=th.float64))
        self.register_buffer("bulk_sums", th.zeros(bulk_shape, dtype=th.float64))
        self.register_buffer("clip", th.tensor(float(clip or (0 if robust else 10))))
        self.register_buffer("is_frozen", th.zeros(()))  # a float, since users do arithmetic on state dicts
        self.register_load_state_dict_pre_hook(_complete_state_dict)
        self.robust, self.training, self.compresses = robust, False, not self.clip

    def forward(self, observations: th.Tensor) -> th.Tensor:
        """
        Standardise observations.

        :param observations: A batch of observations
        :return: The features, ``[row, input]``
        """
        inputs = observations.reshape(-1, self.features_dim)
        if self.training:
            self.add_samples(inputs)
        is_data = not (is_exporting() or inputs.requires_grad)
        if is_data and inputs.is_cpu and inputs.dtype == th.float32 and inputs.numel() >= MIN_NUMPY_FLOATS:
            return th.as_tensor(self.as_numpy()(inputs.numpy()))
        return _sum_terms(_compress if self.compresses else _clip, th, inputs, self._get_terms(inputs.device))

    def as_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        """Return `forward` for flat NumPy inputs, with the present statistics."""
        terms = [[tensor.numpy()[None] for tensor in term] for term in self._get_terms(th.device("cpu"))]
        transform, first = _compress if self.compresses else _clip, terms[0]
        if len(terms) == 1:
            return lambda inputs: transform(np, inputs, *first)
        return lambda inputs: _sum_terms(transform, np, inputs, terms)

    def add_samples(self, observations: th.Tensor) -> None:
        """
        Add to the statistics, unless they are frozen.

        :param observations: A batch of observations
        """
        if self.is_frozen:
            return
        samples = observations.detach().reshape(-1, self.features_dim).cpu()
        self.sums += th.stack(Statistics.from_samples(samples.double()))
        if self.compresses:
            values, mask = samples.numpy(), self.early_mask
            add_bulk_samples(self.bulk_sums[0].numpy(), values)
            # A step may have several rows, such as one for each item.
            if mask is not None and mask.any() and len(values) % len(mask) == 0:
                early_values = values[mask.repeat(len(values) // len(mask))]
                add_bulk_samples(self.bulk_sums[1].numpy(), early_values)

    def _get_terms(self, device: th.device) -> Sequence[Sequence[th.Tensor]]:
        # Recomputing them would double the cost of `predict`, but an export has to trace that computation.
        if is_exporting():
            return [term.float().to(device).unbind() for term in self._compute_terms()]
        if not (self._cache and self._cache[0] == device and self._cache[1].equal(self.sums)):
            with th.inference_mode(False):
                terms = [term.float().to(device).unbind() for term in self._compute_terms() if term[1].any()]
                self._cache = device, self.sums.clone(), terms
        return self._cache[2]

    def _compute_terms(self) -> list[th.Tensor]:
        """Return the arguments of `_clip` or `_compress` for each term, ``[argument, input]``."""
        statistics = Statistics(*self.sums.unbind())
        mean, ones, min_std = statistics.mean, th.ones_like(self.sums[0]), 1e-12 if self.robust else 1e-4
        if not self.compresses:
            std = th.maximum(statistics.std, 1e-6 * mean.abs()).clamp(min=min_std)
            gain = th.where(statistics.weight > 0, 1 / std, 1)
            return [th.stack([mean, gain, -self.clip * ones, self.clip * ones])]
        is_constant = (std := statistics.std) <= MIN_RELATIVE_STD * mean.abs() + min_std
        scale = th.where(is_constant, mean.abs().clamp(min=1), std)
        center, terms = mean, [(1 / scale, *COMPRESSION)]
        for sums, ratio in zip(self.bulk_sums.unbind(), BULK_SCALE_RATIOS, strict=True):
            bulk = Statistics(*sums.unbind())
            bulk_scale = th.where((bulk.std > min_std) & ~is_constant, bulk.std, scale)
            weight = (1 - ratio * bulk_scale / scale).clamp(min=0)
            terms.append((weight / bulk_scale, *BULK_COMPRESSION))
            # All terms share the narrowest center, since a tail would move any other by many of its scales.
            center = th.where(weight > 0, bulk.mean + (center - bulk.mean) * (1 - weight) ** 2, center)
            scale = th.minimum(scale, bulk_scale)
        return [
            th.stack([center, gain / linear_range, linear_range / bound * ones, bound * ones])
            for gain, linear_range, bound in terms
        ]


def _complete_state_dict(module: Standardize, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    # Formats 2 and 3 mark the identity by a negative weight.
    is_identity = bool(state_dict.setdefault(f"{prefix}sums", th.full_like(module.sums, -1))[0, 0] < 0)
    if is_identity:
        state_dict[f"{prefix}sums"] = th.zeros_like(module.sums)
    clip = state_dict.setdefault(
        f"{prefix}clip", th.tensor(th.inf if is_identity else 5.0 if module.robust else 10.0)
    )
    state_dict.setdefault(f"{prefix}bulk_sums", th.zeros_like(module.bulk_sums))
    state_dict.setdefault(f"{prefix}is_frozen", th.tensor(float(is_identity)))
    module.compresses = not clip
    vars(module).pop("_cache", None)


def _clip(library: Any, inputs: Any, mean: Any, gain: Any, low: Any, high: Any) -> Any:
    return library.minimum(library.maximum((inputs - mean) * gain, low), high)


def _compress(library: Any, inputs: Any, center: Any, gain: Any, slope: Any, bound: Any) -> Any:
    """Return a value that is linear near `center`, then logarithmic, and finally bounded."""
    values = inputs - center
    values *= gain
    if library is th or values.size < MIN_VECTORIZED_FLOATS:
        return library.tanh(library.arcsinh(values) * slope) * bound
    results = _compute_arcsinh(values)
    results *= slope
    return np.multiply(compute_tanh(results), bound, out=results)


def _compute_arcsinh(values: np.ndarray) -> np.ndarray:
    """Return arcsinh, to 10⁻⁷, from functions that have SIMD loops. It is a scalar loop on most CPUs."""
    sizes = abs(values)
    with np.errstate(over="ignore"):
        results = sizes * sizes
    results += 1
    np.sqrt(results, out=results)
    results += sizes
    return np.copysign(np.log(results, out=results), values, out=results)


def _sum_terms(transform: Callable, library: Any, inputs: Any, terms: Sequence[Sequence[Any]]) -> Any:
    total = transform(library, inputs, *terms[0])
    for term in terms[1:]:
        total = total + transform(library, inputs, *term)
    return total


class _GridOfFrames(BaseFeaturesExtractor):
    """
    Downsamples a pair of frames to a grid, and standardises the newer one and the change between them.

    :param rows: ``[..., point, pixel]``: the weight of each row of pixels in each row of the grid
    :param columns: The same for the columns
    """

    rows: th.Tensor
    columns: th.Tensor

    def __init__(
        self, observation_space: spaces.Box, rows: th.Tensor, columns: th.Tensor, widths: Sequence[int]
    ) -> None:
        grid_size = 2 * rows.shape[-2] * len(columns)
        super().__init__(observation_space, (grid_size, *widths)[-1])
        self.standardize = Standardize(spaces.Box(-np.inf, np.inf, (grid_size,)))
        self.layers = nn.Sequential(*create_mlp(grid_size, 0, list(widths)))
        self.register_buffer("rows", rows, persistent=False)
        self.register_buffer("columns", columns.T.contiguous() / 255, persistent=False)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(self.standardize(self._encode(observations, self.rows, self.columns, th.cat)))

    def in_stages(self) -> tuple[Callable[[np.ndarray], np.ndarray], nn.Module]:
        """Return the downsampling as a NumPy function, and a module for the rest."""
        rows, columns = self.rows.cpu().numpy(), self.columns.cpu().numpy()
        rest = nn.Sequential(self.standardize, self.layers)
        return lambda inputs: self._encode(inputs, rows, columns, np.concatenate), rest

    def _encode(self, inputs: Any, rows: Any, columns: Any, concatenate: Callable) -> Any:
        frames = inputs.reshape(-1, 2, rows.shape[-1], columns.shape[0])
        coarse = self._select_row_weights(frames, rows) @ (frames @ columns)
        grids = coarse.reshape(-1, 2, rows.shape[-2] * columns.shape[1])
        return concatenate((grids[:, 0] - grids[:, 1], grids[:, 1]), 1)

    def _select_row_weights(self, frames: Any, rows: Any) -> Any:
        return rows


class CoarseFrames(_GridOfFrames):
    """
    Downsamples a pair of frames to a coarse grid, and standardises the newer one and the change between them.

    Each pixel is divided between the grid points around it, by distance. Exact positions therefore
    survive, while nearby positions look alike, so that what is learned at one carries over to the next.
    It takes pixels from 0 to 255: set ``normalize_images=False``, which saves a pass over them.

    :param observation_space: A Box of shape (2, height, width)
    :param grid: The number of rows and of columns
    :param widths: The widths of ReLU layers on top, which the policy and the baseline share
    """

    def __init__(
        self, observation_space: spaces.Box, grid: tuple[int, int] = (12, 12), widths: Sequence[int] = ()
    ) -> None:
        _, height, width = observation_space.shape
        rows, columns = _compute_even_weights(height, grid[0]), _compute_even_weights(width, grid[1])
        super().__init__(observation_space, rows, columns, widths)


class PaddleFrames(_GridOfFrames):
    """
    `CoarseFrames` for Pong, with a grid that moves with the player's paddle and is finest around it.

    A shot that is learned at one height thus carries over to all others. A few rows stand still, and show
    where the walls are.

    :param observation_space: Pong's Box, of shape (2, 80, 80)
    :param widths: The widths of ReLU layers on top, which the policy and the baseline share
    """

    # Saved weights depend on these. All but the last are in pixels.
    PADDLE_COLUMN, PADDLE_HEIGHT = 70, 8
    COLUMNS = 8, 20, 34, 46, 55, 62, 67, 70, 75
    ROWS_FROM_PADDLE = -56, -28, -14, -7, -3, 0, 3, 7, 14, 28, 56
    N_FIXED_ROWS = 5

    def __init__(self, observation_space: spaces.Box, widths: Sequence[int] = ()) -> None:
        if observation_space.shape != (2, 80, 80):
            raise ValueError(f"PaddleFrames needs Pong's frames, (2, 80, 80), not {observation_space.shape}")
        pixels, fixed = np.arange(80), _compute_even_weights(80, self.N_FIXED_ROWS)
        centers = pixels + (self.PADDLE_HEIGHT - 1) / 2
        rows = [
            th.cat((fixed, _compute_uneven_weights(pixels - center, self.ROWS_FROM_PADDLE)))
            for center in centers
        ]
        super().__init__(
            observation_space, th.stack(rows), _compute_uneven_weights(pixels, self.COLUMNS), widths
        )

    def _select_row_weights(self, frames: Any, rows: Any) -> Any:
        # The paddle is two pixels wide, and the ball only one.
        paddles = frames[:, 1, :, self.PADDLE_COLUMN] * frames[:, 1, :, self.PADDLE_COLUMN + 1]
        return rows[paddles.argmax(1)][:, None]


def _compute_even_weights(pixels: int, points: int) -> th.Tensor:
    return _compute_weights(np.linspace(0, points - 1, pixels), points)


def _compute_uneven_weights(pixels: np.ndarray, points: Sequence[int]) -> th.Tensor:
    return _compute_weights(np.interp(pixels, points, range(len(points))), len(points))


def _compute_weights(positions: np.ndarray, points: int) -> th.Tensor:
    """Return the weights ``[point, pixel]`` of linear interpolation, for pixels at grid `positions`."""
    distances = np.arange(points)[:, None] - positions
    return th.as_tensor(np.maximum(0, 1 - abs(distances)), dtype=th.float32)


class SmallCNN(NatureCNN):
    """
    The network of Mnih et al. (2013): two convolutions, and a third of the computation of SB3's.

    :param observation_space: An image space, with the channels first
    :param features_dim: The number of units in the last layer
    :param normalized_image: Whether the env has already scaled the pixels
    """

    def __init__(
        self, observation_space: spaces.Box, features_dim: int = 256, normalized_image: bool = False
    ) -> None:
        super().__init__(observation_space, features_dim, normalized_image)
        first = nn.Conv2d(observation_space.shape[0], 16, kernel_size=8, stride=4)
        self.cnn = nn.Sequential(first, nn.ReLU(), nn.Conv2d(16, 32, 4, stride=2), nn.ReLU(), nn.Flatten())
        n_flat = self.cnn(th.zeros(1, *observation_space.shape)).shape[1]
        self.linear = nn.Sequential(nn.Linear(n_flat, features_dim), nn.ReLU())
