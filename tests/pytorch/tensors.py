"""Checks DLPack in both directions, the recurrent networks and CTC against PyTorch.

Usage: tensors.py BUNDLE
"""

import ctypes
import sys
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.utils import rnn

LENGTHS = [6, 2, 4]
NAME, USED = b"dltensor_versioned", b"used_dltensor_versioned"
POINTER, TEXT = ctypes.c_void_p, ctypes.c_char_p
torch.backends.cudnn.allow_tf32 = False


def declare(function, result, *arguments):
    function.restype, function.argtypes = result, arguments
    return function


bridge = ctypes.CDLL(str(Path(sys.argv[1]).resolve() / "examples/pytorch_bridge"))
allocated = declare(bridge.allocated, ctypes.c_size_t)
bridge_run = declare(bridge.run, POINTER, TEXT, POINTER, POINTER, POINTER, ctypes.c_size_t)
unwrap = declare(ctypes.pythonapi.PyCapsule_GetPointer, POINTER, ctypes.py_object, TEXT)
rename = declare(ctypes.pythonapi.PyCapsule_SetName, ctypes.c_int, ctypes.py_object, TEXT)
wrap = declare(ctypes.pythonapi.PyCapsule_New, ctypes.py_object, POINTER, TEXT, POINTER)
OURS = torch.cuda.Stream()


def run(name, *tensors):
    """Runs an operation on a stream of its own. Only DLPack orders it with PyTorch's."""
    pointers = (POINTER * len(tensors))()
    for i, tensor in enumerate(tensors):
        capsule = tensor.__dlpack__(stream=OURS.cuda_stream, max_version=(1, 0))
        pointers[i] = unwrap(capsule, NAME)
        rename(capsule, USED)
    theirs = torch.cuda.current_stream().cuda_stream
    result = bridge_run(name.encode(), OURS.cuda_stream, theirs, pointers, len(tensors))
    return torch.from_dlpack(wrap(result, NAME, None)) if result else None


def check_dlpack():
    run("square", torch.ones(2, device="cuda"))
    before = torch.cuda.memory_allocated()
    x = torch.zeros(64, 8, 40, 40, device="cuda").to(memory_format=torch.channels_last)
    torch.cuda._sleep(1_000_000_000)  # The values arrive long after the call.
    view = x.uniform_()[3:, :, 1:30:2]
    y = run("square", view)
    assert torch.equal(y, view * view)
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert allocated() == y.numel() * 4
    del x, view, y
    torch.cuda.synchronize()
    assert (allocated(), torch.cuda.memory_allocated()) == (0, before), "a deleter did not run"
    assert run("square", torch.ones(2, device="cuda").double()) is None
    assert torch.cuda.memory_allocated() == before


def check_rnn(name, kind):
    network = kind(5, 7, num_layers=2, bidirectional=True).double()
    x, dy = torch.randn(6, 3, 5).double().requires_grad_(), torch.randn(6, 3, 14).double()
    packed = rnn.pack_padded_sequence(x, LENGTHS, enforce_sorted=False)
    y = rnn.pad_packed_sequence(network(packed)[0])[0]
    y.backward(dy)
    given = [t.detach().float().cuda() for t in [x, dy, x, *network.parameters()]]
    actual = [run(name, *given), *given[2:]]
    for ours, theirs in zip(actual, [y, x.grad, *(p.grad for p in network.parameters())]):
        torch.testing.assert_close(ours.cpu(), theirs.float(), rtol=1e-4, atol=1e-5)


def check_ctc():
    logits = torch.randn(6, 3, 5, requires_grad=True)
    labels = torch.tensor([1, 1, 3, 2, 4])
    loss = functional.ctc_loss(logits.log_softmax(2), labels, LENGTHS, [3, 0, 2], reduction="none")
    loss.sum().backward()
    gradient = torch.full(logits.shape, torch.nan, device="cuda")
    torch.testing.assert_close(run("ctc", logits.detach().cuda(), gradient).cpu(), loss.detach())
    torch.testing.assert_close(gradient.cpu(), logits.grad)


torch.manual_seed(0)
check_dlpack()
print("DLPack works in both directions")
check_rnn("lstm", torch.nn.LSTM)
check_rnn("gru", torch.nn.GRU)
check_ctc()
print("LSTM, GRU and CTC match PyTorch")
