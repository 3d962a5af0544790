"""What ordinary training scripts ask of a card. With one, each test runs on that too."""

import io

import pytest
import torch
from torch import nn

import devicelab as lab
from devicelab.standin.consumers.memory import ModelledCard
from devicelab.standin.device import DEVICE


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def test_a_saved_model_comes_back_on_the_gpu(gpu):
    model, x = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).cuda().eval(), torch.randn(4, 3, device="cuda")
    loaded = saved_and_loaded(model, weights_only=False)
    assert torch.equal(loaded(x), model(x))
    assert isinstance(loaded[0].weight, nn.Parameter)


@pytest.mark.parametrize(
    ("saved_from", "map_location", "device"),
    [("cuda", None, "cuda"), ("cuda", "cpu", "cpu"), ("cpu", None, "cpu"), ("cpu", "cuda", "cuda")],
)
def test_a_loaded_tensor_goes_where_it_is_told(gpu, saved_from, map_location, device):
    loaded = saved_and_loaded({"x": torch.arange(3, device=saved_from)}, map_location=map_location)["x"]
    assert (loaded.device.type, loaded.tolist()) == (device, [0, 1, 2])


def test_the_card_describes_itself(gpu):
    properties = torch.cuda.get_device_properties(0)
    assert properties.total_memory == torch.cuda.mem_get_info()[1] > 2**30
    assert torch.cuda.get_device_capability() == (properties.major, properties.minor) > (3, 0)


def test_a_generator_on_the_gpu_repeats_itself(gpu):
    def draw():
        generator = torch.Generator(device="cuda").manual_seed(1)
        assert generator.device.type == "cuda"
        return torch.randn(3, device="cuda", generator=generator)

    assert torch.equal(draw(), draw())


@pytest.mark.filterwarnings("ignore:The torch.cuda.*DtypeTensor constructors")
def test_the_old_names_for_types_work(gpu):
    x = torch.cuda.FloatTensor([1, 2])
    assert (x.type(), x.long().type()) == ("torch.cuda.FloatTensor", "torch.cuda.LongTensor")
    assert isinstance(x, torch.cuda.FloatTensor)
    assert torch.ones(2).type(x.type()).is_cuda
    assert x.type(torch.FloatTensor).is_cpu


def test_pinning_and_markers_work(gpu):
    with torch.cuda.nvtx.range("pin"):
        assert [torch.ones(2).is_pinned(), torch.ones(2).pin_memory().is_pinned()] == [False, True]


def test_data_parallel_takes_a_batch_from_the_host(gpu):
    model, x = nn.Linear(3, 2).cuda(), torch.randn(4, 3)
    assert torch.allclose(nn.DataParallel(model, device_ids=[0])(x), model(x.cuda()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_16_bits_trains(gpu, dtype):
    torch.manual_seed(0)
    layers = [nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.GroupNorm(2, 4), nn.TransformerEncoderLayer(16, 2, 32, 0)]
    model, x = nn.Sequential(*layers), torch.randn(3, 4, 16)
    expected = model(x)
    result = model.to("cuda", dtype)(x.to("cuda", dtype))
    result[..., 0].sum().backward()
    assert torch.allclose(result.float().cpu(), expected, atol=0.2)
    assert model[0].weight.grad.isfinite().all().item()


def test_autocast_follows_cudas_lists(gpu):
    x = torch.randn(4, 4, device="cuda")
    with torch.autocast("cuda"):
        product = x @ x
        types = [each.dtype for each in (product, product.softmax(-1), product.sum(), product.exp(), product.relu())]
    assert types == [torch.float16, torch.float32, torch.float32, torch.float32, torch.float16]


def test_mixed_types_outside_autocast_are_still_an_error():
    with lab.use_gpu(stand_in=True), pytest.raises(RuntimeError, match="dtype"):
        (torch.ones(2, 2, device="cuda").half() @ torch.ones(2, 2, device="cuda")).cpu()


def test_a_block_with_a_default_device_makes_its_tensors_there(gpu):
    on_host = torch.ones(2)
    with torch.device("cuda"):
        made = [nn.Linear(2, 2).weight, torch.arange(3), torch.as_tensor(on_host)]
        kept = [torch.ones(2, device="cpu"), torch.zeros_like(on_host), on_host.new_zeros(2)]
    assert [tensor.device.type for tensor in made] == ["cuda"] * 3
    assert [tensor.device.type for tensor in (*kept, torch.ones(2))] == ["cpu"] * 4


def test_the_default_device_can_be_set(gpu):
    torch.set_default_device("cuda")
    try:
        assert nn.Linear(2, 2)(torch.ones(2)).is_cuda
    finally:
        torch.set_default_device(None)


def test_a_number_names_a_gpu(gpu):
    assert nn.Linear(2, 2).to(0).weight.is_cuda
    assert nn.Linear(2, 2).to(device=0, dtype=torch.float16).weight.is_cuda


@pytest.mark.parametrize("which", ["input", "weight"])
def test_a_convolution_keeps_channels_last(gpu, which):
    tensors = {"input": torch.randn(2, 3, 8, 8), "weight": torch.randn(4, 3, 3, 3)}
    tensors[which] = tensors[which].to(memory_format=torch.channels_last)
    x, weight = (tensor.cuda().requires_grad_() for tensor in tensors.values())
    result = nn.functional.conv2d(x, weight, torch.ones(4, device="cuda"))
    for tensor in (result, *torch.autograd.grad(result.sum(), [x, weight])):
        assert tensor.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(result.cpu(), nn.functional.conv2d(*tensors.values()) + 1, atol=0.05, rtol=0)


def test_the_multiprocessors_are_those_of_the_capability():
    with lab.use_gpu(stand_in=True):
        DEVICE.play(ModelledCard(capability=(7, 5)))
        properties = torch.cuda.get_device_properties(0)
    assert (properties.multi_processor_count, properties.max_threads_per_multi_processor) == (40, 1024)
