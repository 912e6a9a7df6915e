"""`learn --prior A --save-prior A --checkpoint C`: updating the prior that C was started from.

A checkpoint only resumes from its starting prior. So A is replaced only when learning is complete,
and a record beside the checkpoint keeps the starting prior. The same command then gives the same
result again, and more epochs continue from it.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import jax

from jaxals import Machine, storage
from jaxals.cli.files import require_replaceable
from jaxals.priors.interface import AnyPrior, decode_prior

_KIND = "starting prior"


@dataclass
class InPlacePriorUpdate:
    machine: Machine
    checkpoint: Path
    starting_prior: AnyPrior
    # Of the priors that this checkpoint has produced; any other content of A is not ours to undo.
    saved_digests: list[str] = field(default_factory=list)

    @property
    def record_path(self) -> Path:
        return self.checkpoint.with_name(self.checkpoint.name + ".start")

    def restore_starting_prior(self) -> None:
        """If A holds a result of this checkpoint, set `starting_prior` from the record."""
        require_replaceable(self.record_path, _KIND)
        if not self.checkpoint.exists():
            if jax.process_index() == 0:
                self.record_path.unlink(missing_ok=True)
        elif self.record_path.exists():
            with storage.open_stored(self.record_path, _KIND, self.machine.language) as record:
                if _compute_digest(self.starting_prior) in record["saved_digests"]:
                    self.starting_prior = decode_prior(record["prior"], self.machine)
                    self.saved_digests = list(record["saved_digests"])

    def save_record(self, learned_prior: AnyPrior) -> None:
        """Call before replacing A, so that a crash between the two writes leaves C resumable."""
        digests = sorted({*self.saved_digests, _compute_digest(learned_prior)})
        record = {"prior": self.starting_prior.to_json(), "saved_digests": digests}
        require_replaceable(self.record_path, _KIND)
        storage.save(self.record_path, _KIND, self.machine.language, record)


def _compute_digest(prior: AnyPrior) -> str:
    return hashlib.sha256(json.dumps(prior.to_json()).encode()).hexdigest()
