"""Records that each release left behind when it was killed, for a fleet in /srv/fleet."""

import os
import re
from pathlib import Path

from planwave.model.sources import hash_of
from planwave.system.files import file_name_for

RECORDS_ONLY = Path(__file__).parent / "format-1"  # of 49d5d71
WHOLE_FLEET = Path(__file__).parent / "format-1-fleet"  # of 49d5d71: modules, states, and `records` with a saved plan
# Of 1d5e695: a pin, owed checks, a computed backend, a unit, and an apply of `queue` that outlived its rollout.
WITH_WAVES = Path(__file__).parent / "format-1-waves"
FORMAT_2 = Path(__file__).parent / "format-2"  # the same fleet, killed at the same moment
# Of 0.3.0. `record` is the shared record of `infra`: two applies, a rollback, a soak of `dev`, drift in `dns`, a freeze
# of `prod`, and a killed apply of `queue`. `review` is another fleet, with the report of a plan that has a preview.
OF_A_TEAM = Path(__file__).parent / "format-2-team"
RECORDED_IN = "/srv/fleet"


def relocate(sample, target, fleet, recorded_in=RECORDED_IN):
    """Copies files as if they had been written for `fleet`: identities and the hashes of paths hold its path."""
    texts = {file.relative_to(sample): os.fsdecode(file.read_bytes()) for file in sample.rglob("*") if file.is_file()}
    found = {each for text in texts.values() for each in re.findall(f'"([\\w:.-]*{recorded_in}/[^"]+)', text)}
    moves = {old: old.replace(recorded_in, str(fleet)) for old in found}
    renames = {file_name_for(old): file_name_for(new) for old, new in moves.items()}
    renames |= {hash_of(old)[:16]: hash_of(new)[:16] for old, new in moves.items()}

    def moved(text):
        for old, new in renames.items():
            text = text.replace(old, new)
        return text.replace(recorded_in, str(fleet))

    for path, text in texts.items():
        copy = target / moved(str(path))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(os.fsencode(moved(text)))
