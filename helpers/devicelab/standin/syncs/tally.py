"""Turn the waits that were heard into one entry for each line."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from devicelab.base.files import read_table
from devicelab.experiment.source import place_of
from devicelab.standin.blame import Place, short_name
from devicelab.standin.consumers.waits import WaitInStep
from devicelab.standin.syncs.report import Stage, Sync

MAX_PYTORCH_LINES = 5  # as many as fit in a note


def tally(waits: Iterable[WaitInStep], steps: int) -> list[Sync]:
    by_place: defaultdict[Place, list[WaitInStep]] = defaultdict(list)
    for wait in waits:
        by_place[wait.blame.place].append(wait)
    syncs = [_describe(place, its_waits, steps) for place, its_waits in by_place.items()]
    return sorted(syncs, key=lambda sync: (get_args(Stage).index(sync.stage), -sync.count))


def _describe(place: Place, waits: list[WaitInStep], steps: int) -> Sync:
    table = read_table(Path(__file__).with_name("waits.toml"))
    kinds = [kind for kind, _ in Counter(wait.kind for wait in waits).most_common()]
    inside = Counter(wait.blame.in_pytorch for wait in waits if wait.blame.in_pytorch).most_common(MAX_PYTORCH_LINES)
    [(caller, _)] = Counter(wait.blame.called_from for wait in waits).most_common(1)
    stage = _stage(kinds, {wait.step for wait in waits}, steps)
    return Sync(
        file=place_of(place.file),
        line=place.line,
        count=len(waits),
        code=place.code,
        reason="; ".join(table[kind]["reason"] for kind in kinds),
        fix=table[kinds[0]]["fix"],
        inside=tuple(f"{short_name(each.file)}:{each.line}" for each, _ in inside),
        stage=stage,
        per_step=len(waits) / steps if stage == "loop" and steps > 1 else None,
        called_from=str(caller) if caller else None,
    )


def _stage(kinds: list[str], in_steps: set[int], steps: int) -> Stage:
    if kinds == ["save"]:
        return "saving"
    if len(in_steps) > 1 and steps > 1:
        return "loop"
    if kinds == ["move"]:
        return "set-up"
    if steps <= 1:
        return "loop"
    return "set-up" if in_steps == {0} else "once"
