"""Mend a MirroredStrategy step so that a second device saves work, and the gradient stays the same."""

from collections.abc import Callable
from typing import Any

import devicelab as lab
from devicelab.lesson.exercise_file import Edits
from devicelab.lesson.feedback import Feedback

HINTS = (
    "Print `x.shape` inside `on_replica`. What does `strategy.run` do with an ordinary tensor?",
    "`strategy.experimental_distribute_dataset` gives each replica a share of a batch.",
    "The shares may be unequal, so a mean of means is wrong. Divide each sum by the whole batch's size, and add up.",
)

BATCHES = (32, 5)  # an epoch's last batch is often short, and need not split evenly
TOLERANCE = 1e-4  # float32 sums differ with their order


def starter(strategy: Any, losses: Any, weights: Any, x: Any, y: Any) -> Any:
    import tensorflow as tf

    def on_replica(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(losses(x, y))
        return tape.gradient(loss, weights)

    gradients = strategy.run(on_replica, args=(x, y))
    return strategy.reduce("mean", gradients, axis=None)


def solution(strategy: Any, losses: Any, weights: Any, x: Any, y: Any) -> Any:
    import tensorflow as tf

    def on_replica(my_x: Any, my_y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(losses(my_x, my_y)) / len(x)  # by the whole batch's size
        return tape.gradient(loss, weights)

    (shares,) = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors((x, y)))
    gradients = strategy.run(on_replica, args=shares)
    return strategy.reduce("sum", gradients, axis=None)


def right_slices_in_a_graph(strategy: Any, losses: Any, weights: Any, x: Any, y: Any) -> Any:
    import tensorflow as tf

    def on_replica() -> Any:
        mine = slice(
            tf.distribute.get_replica_context().replica_id_in_sync_group,
            None,
            strategy.num_replicas_in_sync,
        )
        with tf.GradientTape() as tape:
            loss = tf.nn.compute_average_loss(losses(x[mine], y[mine]), global_batch_size=len(x))
        return tape.gradient(loss, weights)

    return strategy.reduce("sum", strategy.run(tf.function(on_replica)), axis=None)


def wrong_one_device(strategy: Any, losses: Any, weights: Any, x: Any, y: Any) -> Any:
    import tensorflow as tf

    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(losses(x, y))
    return tape.gradient(loss, weights)


wrong_mean_of_means = Edits(
    {
        "tf.reduce_sum(losses(my_x, my_y)) / len(x)": "tf.reduce_mean(losses(my_x, my_y))",
        '"sum"': '"mean"',
    },
    base="solution",
)
wrong_same_half_twice = Edits({"args=(x, y)": "args=(x[::2], y[::2])"})


def try_batches(gradient_of: Callable[..., Any]) -> list[tuple[list[int], float]]:
    """For each batch, the examples that each replica worked on, and the gradient's relative error."""
    import tensorflow as tf

    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        weights = tf.Variable(tf.ones((4, 1)))
    examples = [0, 0]

    def count(replica: int, rows: int) -> None:
        examples[replica] += int(rows)

    def losses(x: Any, y: Any) -> Any:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        tf.numpy_function(
            count, [replica, tf.shape(x)[0]], []
        )  # it is called from within a graph too
        return tf.square(x @ weights - y)[:, 0]

    tf.random.set_seed(0)
    results = []
    for size in BATCHES:
        examples[:] = [0, 0]
        x, y = tf.random.normal((size, 4)), tf.random.normal((size, 1))
        expected = 2 * tf.transpose(x) @ (x @ weights - y) / size
        gradient = gradient_of(strategy, losses, weights, x, y)
        results.append((list(examples), float(tf.norm(gradient - expected) / tf.norm(expected))))
    return results


def check(answer: Callable[..., Any]) -> Feedback:
    for size, (examples, error) in zip(BATCHES, lab.fresh(try_batches, answer).value, strict=True):
        bars: dict[str, float] = {
            f"replica {replica}": count for replica, count in enumerate(examples)
        }
        if not error < TOLERANCE:
            text = f"For a batch of {size}, the gradient is {error:.0%} off one device's."
            return Feedback(False, text, bars, "examples")
        if max(examples) > (size + 1) // 2:
            text = f"The gradient is right, but for a batch of {size}, one replica worked on {max(examples)} examples."
            return Feedback(False, text, bars, "examples")
    return Feedback(
        True,
        "Each replica did half of the work, and the gradient is one device's, for an odd batch too.",
    )
