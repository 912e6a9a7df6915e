"""Every size that depends on the back end. None of them changes an answer."""

import os
from typing import Any, NamedTuple

import jax

from jaxals import xla
from jaxals.engine.lockstep import TileShape
from jaxals.engine.rules import Rules
from jaxals.engine.tile import LANES_PER_MASK, BurstShape

MAX_BATCH_SIZE = 2**22
NOT_NATIVE = "XLA compiles no native loop around the machine's {}"


class Tuning(NamedTuple):
    allows_depth_first: bool
    narrow_tile: int  # for the start and the last slow lanes of a pass
    wide_tile: int
    wide_tile_words: int  # a tile of larger lanes is narrowed until it holds no more than this
    tail_size: int  # with no more children than this, a wide tile hands over to the narrow executor
    cheap_program_count: int  # a pass of this size takes about a second at most
    opening_steps: int
    min_short_tile: int  # Wider tiles are worth compiling a form without a burst for.
    search_burst: BurstShape
    evaluates_sequentially: bool
    evaluation_tile: int
    evaluation_burst: BurstShape
    slice_seconds: float  # how long the workers run between two visits to the driver
    compiler_options: xla.Options

    def get_tile_shape(self, lane_count: int) -> TileShape:
        tile = -(-lane_count // LANES_PER_MASK) * LANES_PER_MASK
        return TileShape(tile, self.opening_steps, self.search_burst, tile >= self.min_short_tile)

    def fit_tile(self, lane_count: int, word_count: int) -> int:
        fitting = 1 << (self.wide_tile_words // word_count or 1).bit_length() - 1
        return max(LANES_PER_MASK, min(lane_count, fitting))


# A CPU tile stays in the core's own cache.
CPU = Tuning(
    allows_depth_first=True,
    narrow_tile=64,
    wide_tile=1024,
    wide_tile_words=2**16,
    tail_size=32,
    cheap_program_count=2**26,
    opening_steps=2,
    min_short_tile=2**14,
    search_burst=BurstShape(round_steps=4, unroll=1, refill_cost=8),
    evaluates_sequentially=True,
    evaluation_tile=2048,
    evaluation_burst=BurstShape(round_steps=4, unroll=1, refill_cost=8),
    slice_seconds=0.05,
    compiler_options=xla.CPU_OPTIONS,
)
# A GPU pays a launch for every kernel, so its tiles are large and its steps unrolled.
GPU = Tuning(
    allows_depth_first=True,
    narrow_tile=2**14,
    wide_tile=2**20,
    wide_tile_words=2**25,
    tail_size=256,
    cheap_program_count=2**28,
    opening_steps=2,
    min_short_tile=2**16,
    search_burst=BurstShape(round_steps=4, unroll=4, refill_cost=8),
    evaluates_sequentially=False,
    evaluation_tile=2**22,
    evaluation_burst=BurstShape(round_steps=16, unroll=16, refill_cost=64),
    slice_seconds=0.1,
    compiler_options=xla.CUDA_OPTIONS,
)


def get_tuning(device: Any) -> Tuning:
    if device.platform == "cpu":
        return CPU
    return GPU if xla.is_cuda(device) else GPU._replace(compiler_options=())


def get_devices() -> list[Any]:
    """This host's devices, or the one that the caller has made the default."""
    default = xla.get_default_device()
    if default is None or isinstance(default, str):
        return jax.local_devices(backend=default)
    return [default]


def find_lockstep_reason(rules: Rules) -> str | None:
    """Why a CPU runs these rules faster in lockstep than one program at a time, or None."""
    if rules.runtime_operation and xla.has_scalar_callback(rules.equations):
        return None  # In lockstep, every idle lane would call the host too.
    if rules.runtime_operation:
        return NOT_NATIVE.format(rules.runtime_operation)
    return None if xla.has_native_loops() else f"jax {jax.__version__} compiles no native loops"


def get_host_for(rules: Rules, device: Any) -> Any:
    """The CPU that can run single programs for a job on `device`, or None."""
    if not get_tuning(device).allows_depth_first or find_lockstep_reason(rules):
        return None
    if device.platform == "cpu":
        return device
    # Floating-point results could differ between the two devices.
    return None if rules.uses_floats else get_host()


def get_host() -> Any:
    """This host's CPU, unless the caller has turned that back end off."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def count_cores() -> int:
    return os.process_cpu_count() or 1
