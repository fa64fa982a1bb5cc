"""From a row's annotations to its answer: the ground truth, or else what most annotators chose."""

from collections.abc import Iterable, Sequence

from flower_cl.data.labels import label_key
from flower_cl.serverapp.labeling.label_studio.exports import Annotation
from flower_cl.serverapp.labeling.words import Answer


def decide(annotations: Iterable[Annotation], skip: str) -> list[Answer]:
    """The answers of an export. A row that was asked twice is two tasks, and has one vote."""
    by_row: dict[str, list[Annotation]] = {}
    for annotation in annotations:
        by_row.setdefault(annotation.id, []).append(annotation)
    return [answer for of_row in by_row.values() for answer in _decide_row(of_row, skip)]


def _decide_row(annotations: Sequence[Annotation], skip: str) -> list[Answer]:
    submitted = [each for each in annotations if each.choices and not each.is_cancelled]
    standing = [each for each in submitted if not each.is_rejected]
    if standing:
        ground_truth = [each for each in standing if each.is_ground_truth]
        return _count(ground_truth or standing, skip)
    if submitted:
        return [
            Answer(each.where, each.id, choice, "rejected")
            for each in submitted
            for choice in each.choices
        ]
    cancelled = [each for each in annotations if each.is_cancelled and not each.is_rejected]
    return [Answer(each.where, each.id, None) for each in cancelled[:1]]


def _count(annotations: Sequence[Annotation], skip: str) -> list[Answer]:
    """The winner or, in a tie, each vote for a leader. Who skips abstains."""
    first = annotations[0]
    votes: dict[str, dict[str | int, Annotation]] = {}
    for place, annotation in enumerate(annotations):
        voter = annotation.annotator or place  # saying a thing twice is one vote
        for choice in annotation.choices:
            if label_key(choice) != skip:
                votes.setdefault(choice, {})[voter] = annotation
    if not votes:
        return [Answer(first.where, first.id, None)]

    most = max(len(voters) for voters in votes.values())
    leaders = [
        Answer(_signed(annotation), first.id, choice, "tied")
        for choice, voters in votes.items()
        if len(voters) == most
        for annotation in voters.values()
    ]
    if len(leaders) > most:
        return leaders
    return [leaders[0]._replace(standing="given")]


def _signed(annotation: Annotation) -> str:
    if not annotation.annotator:
        return annotation.where
    return f"{annotation.where}, annotator {annotation.annotator}"
