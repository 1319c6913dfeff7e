"""Finds the samples of the fixed selection in another load of their dataset, and never guesses."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from inspect_ai.dataset import Sample

from evalrun.api import wire
from evalrun.worker.identity import Identities, former_digest


class AmbiguousError(Exception):
    """Its argument is the id of a sample that can't be told from others that may differ from it."""


def match(
    wanted: list[wire.Selected], dataset: Iterable[Sample], identities: Identities, named: Callable[[Sample], bool]
) -> list[Sample | None]:
    """None for a sample that the dataset lacks. `named` tells an id that the task gave from a mere position."""
    needed = Counter(each.digest for each in wanted if each.digest != each.source)
    prompts = {digest.partition(":")[0] for digest in needed}
    # Older buffers know a sample that they couldn't store only by its input, target and choices.
    former = any(":" not in digest for digest in needed)
    stored: dict[str, Sample] = {}
    alike: dict[str, dict[int | str | None, Sample]] = defaultdict(dict)
    first: dict[str, object] = {}
    doubtful: set[str] = set()
    for sample in dataset:
        digest, _, unseen = identities.of(sample, None if former else prompts)
        if ":" in digest:
            alike[digest][sample.id] = sample
        else:
            stored[digest] = sample
        if unseen and first.setdefault(digest, unseen) != unseen:
            doubtful.add(digest)
        if former:
            alike[question := former_digest(sample)][sample.id] = sample
            if first.setdefault(question, (digest, unseen)) != (digest, unseen):
                doubtful.add(question)

    def find(selected: wire.Selected) -> Sample | None:
        if selected.digest == selected.source:
            return stored.get(selected.digest)
        candidates = alike[selected.digest]
        same_id = candidates.get(selected.id)
        if same_id and named(same_id):
            return same_id
        if selected.digest in doubtful:
            raise AmbiguousError(selected.id)
        if len(candidates) < needed[selected.digest]:  # One that differed unseen may be gone.
            return None
        return same_id or next(iter(candidates.values()))

    return list(map(find, wanted))
