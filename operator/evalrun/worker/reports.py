"""Turns what Inspect made of an attempt into what the recorder is told."""

import traceback
from collections import defaultdict
from itertools import takewhile
from typing import Any

from inspect_ai.event import ErrorEvent, Event, ModelEvent, SampleInitEvent, SandboxEvent
from inspect_ai.log import EvalError, EvalRetryError, EvalSample, condense_sample, resolve_sample_attachments

from evalrun.api.wire import Finish, Json
from evalrun.worker.attempt import Attempt
from evalrun.worker.serial import plain

_IMAGE_REMOVED = "<base64-data-removed>"


def finish(attempt: Attempt, sample: EvalSample, log_images: bool) -> Finish:
    common: dict[str, Any] = {
        "attempt": attempt.claim.attempt,
        "usage": plain({"model_usage": sample.model_usage, "role_usage": sample.role_usage}),
    }
    logged = sample.model_copy(
        update={
            "sandbox": attempt.sample.sandbox,
            "events": _events(attempt, sample.events),
            "metadata": {**sample.metadata, **_pods(attempt)},
        }
    )
    if sample.error and attempt.may_retry:
        retry = plain(_retry(logged, sample.error))
        return Finish(retry=retry if log_images else _without_images(retry), **common)
    condensed = condense_sample(logged, log_images)
    scoring = plain({"id": sample.id, "scores": sample.scores, "metadata": sample.metadata, "error": sample.error})
    return Finish(sample=plain(condensed), summary=plain(condensed.summary()), scoring=scoring, **common)


def failed(attempt: Attempt, error: Exception) -> EvalSample:
    """A sample that Inspect never got to run, or whose record can't be written."""
    sample = attempt.sample
    assert sample.id is not None
    return EvalSample(
        id=sample.id, epoch=attempt.claim.epoch, input=sample.input, target=sample.target, error=eval_error(error)
    )


def eval_error(error: Exception) -> EvalError:
    text = "".join(traceback.format_exception(error))
    return EvalError(message=repr(error), traceback=text, traceback_ansi=text)


def live_event(attempt: Attempt, event: Event, log_images: bool) -> Json:
    """A model call keeps only the messages that are new, or a conversation would grow with its square."""
    if isinstance(event, ModelEvent):
        for message in (*event.input, *(each.message for each in event.output.choices)):
            attempt.seen_messages.setdefault(message.id, event.uuid)
        new = [each for each in event.input if each.id is None or attempt.seen_messages[each.id] == event.uuid]
        metadata = {**(event.metadata or {}), "evalrun": {"earlier_messages": len(event.input) - len(new)}}
        event = event.model_copy(update={"input": new, "call": None, "metadata": metadata})
    record: Json = plain(_as_the_task_made_it(attempt, event))
    return record if log_images else _without_images(record)


def _events(attempt: Attempt, events: list[Event]) -> list[Event]:
    """Each operation gets one event that names it, for the recorder to replace with the proxy's."""
    raised = defaultdict(list)
    for index, stand_in in attempt.raised:
        raised[min(index, len(events))].append(stand_in)
    result: list[Event] = []
    for index, event in enumerate(events):
        result += raised.get(index, ())
        if isinstance(event, SandboxEvent) and index in attempt.returned:
            event = event.model_copy(update={"metadata": {"evalrun": {"operation": attempt.returned[index]}}})
        result.append(_as_the_task_made_it(attempt, event))
    return result + raised[len(events)]


def _as_the_task_made_it(attempt: Attempt, event: Event) -> Event:
    if not isinstance(event, SampleInitEvent):
        return event
    return event.model_copy(update={"sample": event.sample.model_copy(update={"sandbox": attempt.sample.sandbox})})


def _pods(attempt: Attempt) -> Json:
    if not attempt.plan:
        return {}
    statuses, spec = {status.name: status for status in attempt.claim.services}, attempt.plan.spec
    services = {
        service.name: {
            "pod": statuses[service.name].pod,
            "node": statuses[service.name].node,
            "image": service.image,
            "imageId": statuses[service.name].image_id,
            "internet": spec.domains if service.internet == "Domains" else service.internet,
        }
        for service in spec.services
    }
    return {"evalrun": {"worker": attempt.link.identity.name, "services": services}}


def _retry(sample: EvalSample, error: EvalError) -> EvalRetryError:
    """As Inspect keeps a retried error: with the events from the last model call on."""
    events = resolve_sample_attachments(sample, "full").events
    start = max((index for index, event in enumerate(events) if isinstance(event, ModelEvent)), default=0)
    kept = list(takewhile(lambda event: not isinstance(event, ErrorEvent), events[start:]))
    return EvalRetryError(
        message=error.message, traceback=error.traceback, traceback_ansi=error.traceback_ansi, events=kept
    )


def _without_images(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_images(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_images, value))
    is_image = isinstance(value, str) and value.startswith("data:") and ";base64," in value[:128]
    return _IMAGE_REMOVED if is_image else value
