"""Score requests in a graph that is traced at most three times, with the same scores."""

from collections.abc import Callable
from typing import Any

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

Model = Callable[[Any], Any]

HINTS = (
    "Tensors share a trace only if they are of one kind. What differs from one request to the next?",
    "Each new shape gets a trace. Tell `tf.function` that the length may vary: see its `input_signature`.",
)

REQUESTS = 20
MAX_TRACES = 3  # `reduce_retracing` needs to see a few shapes before it generalizes
TOLERANCE = 1e-5  # the scores are float32, and below 1


def starter(model: Model, requests: list[list[int]]) -> list[Any]:
    import tensorflow as tf

    def score(tokens: Any) -> Any:
        logits = model(tokens)
        return tf.nn.softmax(tf.reduce_mean(logits, axis=0))

    score_in_graph = tf.function(score)
    scores = []
    for request in requests:
        tokens = tf.constant(request, dtype=tf.int32)
        scores.append(score_in_graph(tokens).numpy())
    return scores


def solution(model: Model, requests: list[list[int]]) -> list[Any]:
    import tensorflow as tf

    def score(tokens: Any) -> Any:
        logits = model(tokens)
        return tf.nn.softmax(tf.reduce_mean(logits, axis=0))

    any_length = tf.TensorSpec(shape=[None], dtype=tf.int32)
    score_in_graph = tf.function(score, input_signature=[any_length])
    scores = []
    for request in requests:
        tokens = tf.constant(request, dtype=tf.int32)
        scores.append(score_in_graph(tokens).numpy())
    return scores


right_reduce_retracing = Edits({"tf.function(score)": "tf.function(score, reduce_retracing=True)"})
right_padded_and_cut = Edits(
    {
        "def score(tokens)": "def score(tokens, length)",
        "model(tokens)": "model(tokens)[:length]",
        "score_in_graph(tokens)": "score_in_graph(tokens, tf.constant(len(request)))",
    },
    base="wrong_padding_is_scored",
)
wrong = Edits(
    {
        "    score_in_graph = tf.function(score)\n": "",
        "score_in_graph(tokens).numpy()": "tf.function(score)(tokens).numpy()",
    }
)
wrong_no_graph = Edits(
    {
        "    score_in_graph = tf.function(score)\n": "",
        "score_in_graph(tokens).numpy()": "score(tokens).numpy()",
    }
)
wrong_padding_is_scored = Edits(
    {
        "scores = []": "longest = max(map(len, requests))\n    scores = []",
        "request, dtype=tf.int32": "request + [0] * (longest - len(request)), dtype=tf.int32",
    }
)


def serve(answer: Callable[..., Any]) -> tuple[bool, int, int]:
    """Return whether the scores are right, and how often the model was traced, and run outside a graph."""
    import numpy as np
    import tensorflow as tf

    random = np.random.default_rng(0)
    table = tf.constant(random.normal(size=(100, 4)), dtype=tf.float32)
    requests = [random.integers(100, size=3 + number).tolist() for number in range(REQUESTS)]
    expected = [tf.nn.softmax(tf.reduce_mean(tf.gather(table, each), axis=0)) for each in requests]
    was_traced = []

    def model(tokens: Any) -> Any:
        # Python code runs in a trace, and not when its graph does.
        was_traced.append(tf.inside_function())
        return tf.gather(table, tokens)

    scores = answer(model, requests)
    same = np.shape(scores) == np.shape(expected) and np.allclose(scores, expected, atol=TOLERANCE)
    return bool(same), was_traced.count(True), was_traced.count(False)


def check(answer: Callable[..., Any]) -> Feedback:
    same, traces, eager_calls = lab.fresh(serve, answer).value
    if not same:
        return Feedback(
            False,
            "It no longer returns the same scores, one set for each request and in their order.",
        )
    if eager_calls:
        return Feedback(
            False, f"The model ran outside a graph {eager_calls} times. Keep the `tf.function`."
        )
    bars = {"traces made": traces, "allowed": MAX_TRACES}
    if traces > MAX_TRACES:
        return Feedback(
            False, f"The scores are right, but {REQUESTS} requests made {traces} traces.", bars
        )
    return Feedback(
        True, f"The scores are right, and the {REQUESTS} requests share their graphs.", bars
    )
