"""Several hosts. Each runs the same job, and they exchange only reports and spare work."""

import base64
import json
import zlib
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from jaxals.engine.frontier import Rows, partition_frontier
from jaxals.engine.policies import Policy
from jaxals.engine.report import Report
from jaxals.engine.scheduler import Scheduler


def all_gather(value: Any) -> list[Any]:
    """Every host's JSON value, in the order of the hosts."""
    if jax.process_count() == 1:
        return [value]
    data = np.frombuffer(json.dumps(value).encode(), np.uint8)
    sizes = _gather_array(np.array(len(data), np.int32))
    # Few distinct lengths mean few compilations.
    length = 16 ** max(3, -(-int(sizes.max()).bit_length() // 4))
    parts = _gather_array(np.pad(data, (0, length - len(data))))
    return [json.loads(part[:size].tobytes()) for part, size in zip(parts, sizes, strict=True)]


def _gather_array(array: NDArray[Any]) -> NDArray[Any]:
    """[host, ...]"""
    by_host, replicate = _create_gather()
    stacked = jax.make_array_from_process_local_data(by_host, array[None])
    return np.asarray(replicate(stacked).addressable_data(0))


@cache
def _create_gather() -> tuple[NamedSharding, Any]:
    devices = [jax.local_devices(index)[0] for index in range(jax.process_count())]
    mesh = Mesh(np.array(devices), ("host",))
    replicate = jax.jit(lambda array: array, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("host")), replicate


def all_reduce_max(*values: int) -> list[int]:
    """The greatest of each value over all hosts, whose clocks and signals differ."""
    return [max(column) for column in zip(*all_gather(values), strict=True)]


def encode_rows(rows: Rows | None) -> dict[str, Any] | None:
    """Rows as JSON. They are stored word by word, which compresses best."""
    if rows is None:
        return None
    packed = zlib.compress(rows.T.astype("<u4").tobytes(), 1)
    return {"shape": list(rows.T.shape), "words": base64.b64encode(packed).decode()}


def decode_rows(stored: dict[str, Any] | None) -> Rows | None:
    if stored is None:
        return None
    words = np.frombuffer(zlib.decompress(base64.b64decode(stored["words"])), "<u4")
    return np.ascontiguousarray(words.reshape(stored["shape"]).T, np.uint32)


def create_scheduler(*arguments: Any, **settings: Any) -> Scheduler:
    """A `Scheduler` for all hosts."""
    return (Scheduler if jax.process_count() == 1 else _HostsScheduler)(*arguments, **settings)


class _HostsScheduler(Scheduler):
    """All hosts make a pass's first call, with the same result. Then each keeps its own part."""

    def restart(self, rows: Rows | None = None) -> None:
        self._is_done_everywhere = rows is not None and not len(rows)
        if rows is not None:
            rows = partition_frontier(rows, jax.process_count())[jax.process_index()]
        super().restart(rows)

    @property
    def is_done(self) -> bool:
        return self._is_done_everywhere

    def copy_frontier(self) -> Rows | None:
        rows = super().copy_frontier()
        return None if rows is None else self._gather_rows(rows)

    def advance(self, policy: Policy, phase: int = 0, phase_count: int = 0) -> Report:
        was_at_root, own = self.is_at_root, super().advance(policy, phase, phase_count)
        if was_at_root:
            self.restart(super().copy_frontier())
            return own
        message = asdict(replace(own, solutions=[])) | {
            "solutions": [*map(encode_rows, own.solutions)]
        }
        report, messages = Report(), all_gather([message, super().is_done])
        for fields, _ in messages:
            report.add(Report(**fields | {"solutions": [*map(decode_rows, fields["solutions"])]}))
        idle_hosts = [host for host, (_, is_idle) in enumerate(messages) if is_idle]
        self._is_done_everywhere = len(idle_hosts) == len(messages)
        if idle_hosts and not self._is_done_everywhere:
            parts = partition_frontier(self._gather_rows(self.release_share()), len(idle_hosts))
            if jax.process_index() in idle_hosts:
                self.add_rows(parts[idle_hosts.index(jax.process_index())])
        return report

    def _gather_rows(self, rows: Rows) -> Rows:
        parts: list[Any] = [decode_rows(part) for part in all_gather(encode_rows(rows))]
        return np.concatenate(parts)
