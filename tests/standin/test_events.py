"""The stream of events: what the adapter puts into it, and what each consumer makes of a list."""

import pickle
import subprocess
import sys

import pytest
import torch

import devicelab as lab
from devicelab.standin.blame import Blame, Place
from devicelab.standin.consumers.history import History
from devicelab.standin.consumers.memory import Memory, ModelledCard, OutOfMemoryError
from devicelab.standin.consumers.queue import Queue
from devicelab.standin.consumers.waits import Waits
from devicelab.standin.events import EVENTS, Allocate, EmptyCache, Free, Label, Op, Step, TensorSpec, Wait

MIB = 2**20
LINE = Blame(Place("train.py", 3), None, None)
A_STEP = [
    Allocate(1, 100 * MIB, LINE),
    Label(1, "weights"),
    Wait("upload", LINE, "move"),
    Allocate(2, 300 * MIB, LINE, "activations"),
    Step("backward", 0),
    Free(2),
    EmptyCache(),
    Step("after update", 1),
    Wait("value", LINE),
]


def feed(consumer, events):
    for event in events:
        consumer(event)
    return consumer


def test_memory_counts_a_list_and_can_be_full():
    memory = feed(Memory(ModelledCard(memory_gib=1)), A_STEP)
    assert (memory.peak_allocated, memory.allocator.reserved) == (400 * MIB, 100 * MIB)
    with pytest.raises(OutOfMemoryError):
        memory(Allocate(3, 400 * MIB, LINE))


def test_the_history_has_each_life():
    history = feed(History(), A_STEP)
    assert [(life.part, life.died) for life in history.lives] == [("weights", None), ("activations", 2)]
    assert (history.peak, history.blame_at_peak) == (400 * MIB, LINE)


def test_each_wait_has_its_step():
    found = []
    feed(Waits(found.append), A_STEP)
    assert [(wait.kind, wait.step) for wait in found] == [("move", 0), ("value", 2)]


def test_the_queue_does_the_work_that_an_op_leaves():
    done = []
    feed(Queue(), [*A_STEP, Op("mm", (), (), LINE, work=lambda: done.append("mm")), Op("empty", (), (), LINE)])
    assert done == ["mm"]


def test_no_consumer_imports_pytorch():
    code = "import sys; from devicelab.standin.consumers import history, memory, queue, waits; print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_a_program_becomes_plain_data_with_its_own_lines():
    events = []
    with lab.use_gpu(shapes_only=True), EVENTS.subscribed(events.append):
        x = torch.ones(2, 3).cuda()
        line = sys._getframe().f_lineno + 1
        (x.T * 2).sum().item()
        del x
        EVENTS.emit()
    ops = {event.name: event for event in events if isinstance(event, Op)}
    assert list(ops) == ["upload", "mul", "sum", "_local_scalar_dense"]
    assert ops["mul"].inputs == (TensorSpec((3, 2), (1, 3), "float32", 4),)
    assert ops["mul"].line.place == Place(__file__, line)
    assert [event.kind for event in events if isinstance(event, Wait)] == ["upload", "value"]
    allocated = {event.id for event in events if isinstance(event, Allocate)}
    assert len(allocated) == 3
    assert allocated <= {event.id for event in events if isinstance(event, Free)}
    assert pickle.loads(pickle.dumps(events)) == events


def test_a_fused_kernel_is_one_op_beside_the_steps_that_emulate_it():
    events = []
    with lab.use_gpu(shapes_only=True):
        x = torch.ones(1, 2, 512, 64, device="cuda", requires_grad=True)
        with EVENTS.subscribed(events.append):
            torch.nn.functional.scaled_dot_product_attention(x, x, x).sum().backward()
    attention = [(each.name, each.is_emulation) for each in events if isinstance(each, Op) and "attention" in each.name]
    assert [name for name, is_emulation in attention if not is_emulation] == [
        "scaled_dot_product_attention",
        "scaled_dot_product_attention_backward",
    ]
