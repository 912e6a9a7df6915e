"""Checkpoint files: a job's state, and the fingerprint of what it was asked to do."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import jax

from jaxals import storage
from jaxals.errors import InputError
from jaxals.runtime.fingerprint import RunConfig, digest_tree, find_difference
from jaxals.runtime.migration import (
    OutdatedState,
    compute_legacy_fingerprint,
    has_outdated_verdicts,
)


class _StoredCheckpoint(TypedDict):
    fingerprint: dict[str, str]
    sha256: str
    state: dict[str, Any]


@dataclass
class Checkpoint:
    path: Path
    config: RunConfig
    fingerprint: dict[str, str]

    def load(self) -> Any:
        """The stored state, or None if there is no file yet."""
        if not self.path.exists():
            return None
        with storage.open_stored(
            self.path, "checkpoint", self.config.machine.language, _StoredCheckpoint
        ) as stored:
            if stored["sha256"] != _compute_checksum(stored["fingerprint"], stored["state"]):
                raise InputError("damaged: its checksum does not match")
            is_outdated = has_outdated_verdicts(self.config.machine, stored["fingerprint"])
            expected = compute_legacy_fingerprint(self.config) if is_outdated else self.fingerprint
            if subject := find_difference(expected, stored["fingerprint"]):
                raise InputError(f"a checkpoint of another {subject}; name another file")
            return OutdatedState(stored["state"]) if is_outdated else stored["state"]

    def save(self, state: Any) -> None:
        if jax.process_index() == 0:
            checksum = _compute_checksum(self.fingerprint, state)
            body = {"fingerprint": self.fingerprint, "sha256": checksum, "state": state}
            storage.save(self.path, "checkpoint", self.config.machine.language, body)


def _compute_checksum(fingerprint: dict[str, str], state: Any) -> str:
    return digest_tree(json.dumps([fingerprint, state]))
