"""Makes a kernel a torch op with a backward, and trains through it and through wavec's linear layers."""

import torch

import wavec as wv
from wavec import Grid, Memory, Tile, f32
from wavec.kernels.streamk import replace_linears
from wavec.pytorch import register

M, N = wv.symbols("M N")


@wv.kernel(Tile(M, 16), Tile(N, 64), Grid(M, N))
def leaky_relu(x: Memory[M, N, f32], y: Memory[M, N, f32], slope: f32):
    m, n = wv.workgroup()
    tile = wv.read(x[m, n])
    wv.write(wv.select(tile > 0, tile, tile * slope), y[m, n])


def setup_context(ctx, inputs, output):
    x, ctx.slope = inputs
    ctx.save_for_backward(x)


def backward(ctx, grad):
    (x,) = ctx.saved_tensors
    return torch.where(x > 0, grad, grad * ctx.slope)


op = register(leaky_relu, "example::leaky_relu", outputs="y", setup_context=setup_context, backward=backward)
print(op)  # its schema is (Tensor x, float slope) -> Tensor

torch.manual_seed(0)
first, second = layers = replace_linears(torch.nn.ModuleList([torch.nn.Linear(8, 32), torch.nn.Linear(32, 2)]))
x = torch.randn(64, 8)
optimizer, losses = torch.optim.Adam(layers.parameters(), lr=0.02), []
for _ in range(100):
    loss = torch.nn.functional.mse_loss(second(op(first(x), 0.1)), x[:, :2].abs())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.4f}")
assert losses[-1] < losses[0] / 10
