"""The stand-in against the CPU and against CUDA's rules. With a real card, the `gpu` cases hold it to the same."""

import copy
import io
import os
import signal
import subprocess
import sys
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import devicelab as lab
from devicelab.standin.device import DEVICE


@pytest.fixture
def stand_in():
    with lab.use_gpu(stand_in=True) as chosen:
        yield chosen


@pytest.fixture
def held_queue(stand_in):
    """Stops the worker until the event is set, so that tests of order need no clock."""
    release = threading.Event()
    yield lambda: DEVICE.queue.mark(release.wait), release
    release.set()


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(10, 8), kind(8, 8, 2, batch_first=True), nn.Linear(8, 10)
        self.out.weight = self.embed.weight

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(x), [5, 4, 4, 2], batch_first=True)
        padded, _ = nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
        return self.out(padded.sum(1) + self.rnn(self.embed(x))[0][:, -1])


class Translator(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.body = nn.Transformer(8, 2, 1, 1, 16, dropout, batch_first=True)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(5, device=x.device)
        return self.body(x, x, tgt_mask=mask, src_key_padding_mask=x[..., 0] > 9)[:, 0]


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def conv_net(dropout):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 5))


MODELS = {
    "conv": (conv_net, lambda: torch.randn(4, 3, 8, 8)),
    "lstm": (lambda _: Recurrent(nn.LSTM), lambda: torch.randint(10, (4, 5))),
    "gru": (lambda _: Recurrent(nn.GRU), lambda: torch.randint(10, (4, 5))),
    "transformer": (Translator, lambda: torch.randn(4, 5, 8)),
    "checkpoint": (lambda p: Checkpointed(nn.Linear(6, 6), nn.Dropout(p), nn.Linear(6, 6)), lambda: torch.randn(4, 6)),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_cpus_results_and_gradients(gpu, name):
    def train(device):
        torch.manual_seed(0)
        build, batch = MODELS[name]
        model = build(0.0 if gpu.real else 0.2)  # a real card has its own random numbers
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        model.to(device)
        for _ in range(3):
            optimizer.zero_grad()
            functional.cross_entropy(model(batch().to(device)), torch.arange(4, device=device)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        with torch.inference_mode():
            scores = copy.deepcopy(model).eval()(batch().to(device))
        results = [scores, *model.state_dict().values(), *(each.grad for each in model.parameters())]
        assert {each.device.type for each in results} == {device}
        return [each.cpu() for each in results]

    torch.testing.assert_close(train("cuda"), train("cpu"), atol=1e-4, rtol=1e-3)


def in_place_reshapes(x):
    y = x * 2
    x.t_().unsqueeze_(0).add_(1)
    return x + y.t()


def writes_through_views(x):
    x[1:, ::2] *= 3
    x[0] = 7
    x[x < 0] = 0.5
    x.view(-1)[[1, 2]] = x.new_tensor([4.0, 5.0])
    return x


def replaces_data(x):
    x.data = x.data[:2] + 1
    return x * 1


def crosses_and_returns(x):
    x.requires_grad_()
    (x.sin().cpu().square().to(x.device) * 2).sum().backward()
    return x.grad


def writes_out(x):
    sized, empty = torch.empty_like(x), x.new_empty(0)
    torch.add(x, 1, out=sized)
    return torch.mul(sized, 2, out=empty)


OPS = [
    *(in_place_reshapes, writes_through_views, replaces_data, crosses_and_returns, writes_out),
    lambda x: functional.one_hot(x.argmax(1), 4),
    lambda x: x[x > 0].unique(),
    lambda x: torch.cat(x.sort(1).values.split(1)[::-1]).cumsum(0).half(),
    lambda x: torch.linalg.inv(x @ x.T + torch.eye(3, device=x.device)),
    lambda x: torch.fft.fft(x).conj().imag + 1,
    lambda x: torch.autograd.grad(x.requires_grad_()[:, 1].max(), x)[0],
    lambda x: torch.as_tensor(x.tolist(), device=x.device).type_as(x.double()) * torch.tensor(2),
]


@pytest.mark.parametrize("op", OPS)
def test_ops_give_the_cpus_results(gpu, op):
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(1))
    result = op(x.cuda())
    assert result.is_cuda
    torch.testing.assert_close(result.cpu(), op(x), atol=1e-4, rtol=1e-3)


def test_devices_do_not_mix(gpu):
    here, there = torch.ones(3), torch.ones(3, device="cuda")
    for mistake in (lambda: here + there, lambda: nn.Linear(3, 3)(there), lambda: here[there.long()]):
        with pytest.raises(RuntimeError, match="same device"):
            mistake()
    with pytest.raises(RuntimeError, match="must match the size"):
        there + torch.ones(4, device="cuda")


def test_autocast_says_that_it_is_on(gpu):
    assert not torch.is_autocast_enabled("cuda")
    with torch.autocast("cuda"):
        assert torch.is_autocast_enabled("cuda")
        assert torch.get_autocast_dtype("cuda") == torch.float16


def test_numpy_needs_a_copy_on_the_host(gpu):
    pytest.importorskip("numpy")
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        torch.ones(3, device="cuda").numpy()


def test_a_checkpoint_round_trips(gpu):
    model, file = nn.Linear(2, 2).cuda(), io.BytesIO()
    torch.save(model.state_dict(), file)
    for device in ("cpu", "cuda"):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=device)
        assert loaded["weight"].device.type == device
        assert loaded["weight"].tolist() == model.weight.tolist()
        model.load_state_dict(loaded)


def test_a_launch_returns_before_its_work_and_keeps_its_inputs(held_queue):
    hold, release = held_queue
    x, scale, done = torch.ones(3, device="cuda"), torch.tensor(2.0), torch.cuda.Event(enable_timing=True)
    hold()
    y = x * scale
    scale.zero_()
    done.record()
    assert (y.shape, done.query()) == ((3,), False)
    with pytest.raises(RuntimeError, match="completed"):
        done.elapsed_time(done)
    release.set()
    assert y.tolist() == [2, 2, 2]
    assert "stand-in" in repr(y)
    assert f"{y.sum():.1f}" == "6.0"


def test_a_kernels_error_comes_later_and_sticks(stand_in, monkeypatch):
    table, index = torch.ones(3, device="cuda"), torch.tensor([7], device="cuda")
    spoiled = table[index]
    for later in (torch.cuda.synchronize, spoiled.tolist, table.sum):
        with pytest.raises(RuntimeError, match="out of bounds"):
            later()
    lab.use_gpu()
    with pytest.raises(RuntimeError, match="out of bounds"):
        spoiled.tolist()
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    table, index = torch.ones(3, device="cuda"), torch.tensor([7], device="cuda")
    with pytest.raises(RuntimeError, match="out of bounds"):
        table[index]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_an_interrupted_wait_loses_nothing(held_queue):
    hold, release = held_queue
    hold()
    y = torch.ones(2, device="cuda") + 1
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        y.cpu()
    signal.signal(signal.SIGINT, before)
    release.set()
    assert y.tolist() == [2, 2]


def test_what_it_cannot_do_is_refused(stand_in):
    for attempt in (torch.cuda.memory_snapshot, torch.cuda.CUDAGraph, torch.ones(2, device="cuda").to_sparse):
        with pytest.raises(lab.LabError, match="a limit of the stand-in, not a bug in your code"):
            attempt()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.ones(1, device="cuda:1")


def test_the_package_and_use_gpu_import_no_pytorch():
    code = "import sys, devicelab.standin.use_gpu; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
