"""Make a session's configuration switch Grappler off."""

from collections.abc import Callable
from typing import Any

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

HINTS = (
    "Find the line of C++ that switches it off. Python has the same fields, without `mutable_` or `set_`.",
    "`opt_level` belongs to an older, smaller optimizer, and settings such as `constant_folding` stop only one pass.",
)

# In the test graph, none of these changes the result.
NEEDLESS_OPS = ("Neg", "Mul", "StopGradient")


def starter() -> Any:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto()
    return config


def solution() -> Any:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def wrong_one_pass() -> Any:
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    return config


right_skip_every_graph = Edits(
    {"disable_meta_optimizer = True": "min_graph_nodes = 2**30"}, base="solution"
)
wrong_no_folding = Edits({"arithmetic_optimization": "constant_folding"}, base="wrong_one_pass")
wrong = Edits(
    {"rewrite_options.disable_meta_optimizer = True": "optimizer_options.opt_level = -1"},
    base="solution",
)


def count_ops(configure: Callable[[], Any]) -> tuple[int, int]:
    """How many needless ops a test graph has, and how many of them ran. Each kind is removed by another pass."""
    import tensorflow as tf

    tf1 = tf.compat.v1
    metadata = tf1.RunMetadata()
    with tf.Graph().as_default() as written, tf1.Session(config=configure()) as session:
        x = tf1.placeholder(tf.float32, shape=())
        negated_twice = tf.negative(tf.negative(tf.sin(x)))
        times_one = tf.cos(negated_twice) * 1.0
        y = tf.tanh(tf.stop_gradient(tf.exp(times_one)))
        session.run(y, {x: 2.0}, tf1.RunOptions(output_partition_graphs=True), metadata)
    needless = [op for op in written.get_operations() if op.type in NEEDLESS_OPS]
    ran = [
        node
        for graph in metadata.partition_graphs
        for node in graph.node
        if node.op in NEEDLESS_OPS
    ]
    return len(needless), len(ran)


def check(answer: Callable[[], Any]) -> Feedback:
    written, ran = lab.fresh(count_ops, answer).value
    bars: dict[str, float] = {"as written": written, "in the graph that ran": ran}
    if ran < written:
        text = "Grappler is still on: it took needless ops out of a test graph."
        return Feedback(False, text, bars, "needless ops")
    text = "The test graph ran as written, so Grappler left it alone."
    return Feedback(True, text, bars, "needless ops")
