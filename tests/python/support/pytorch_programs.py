"""Small PyTorch programs that each use one feature of the format. tests/cases/pytorch keeps their .pt2 files."""

import torch
from torch import nn
from torch.export import Dim


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


class Cache(nn.Module):
    """Its buffers are state: a count, and rows that are written at that count."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.ones(2, 6, 4))
        self.register_buffer("count", torch.tensor([1]))

    def forward(self, x):
        self.rows[:, self.count] = x[:2, None]
        self.count += 1
        return self.rows.sum(1), self.count * 2


class Layouts(nn.Module):
    """Its weights are tied, transposed, sliced out of a larger storage, empty, and not registered."""

    def __init__(self):
        super().__init__()
        whole = torch.randn(9, 8)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.turned, self.sliced = nn.Parameter(torch.randn(4, 4).t()), nn.Parameter(whole[1::2, 2:6])
        self.register_buffer("nothing", torch.zeros(0, 4))
        self.plain = torch.randn(4).half()

    def forward(self, x):
        y = self.second(self.first(x)) @ self.turned @ self.sliced * self.plain
        return torch.cat([y, self.nothing]) + torch.tensor([1, 2, 3, 2**40]).clamp(max=4)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True), nn.GRU(6, 2, batch_first=True)

    def forward(self, x):
        y, (_, memory) = self.lstm(x[:, None].expand(-1, 3, 4))
        return self.gru(y)[0], memory


def through_views(x):
    y = x.clone()
    row, columns = y[1], y.t()[::2]
    y[:, 1] += 1
    columns.mul_(2)
    y.view(-1)[3:5] = 7
    y[:2, :2].diagonal().neg_()
    y.chunk(2, 1)[1].unsqueeze(0).sub_(row[:2].clone())
    y.t().reshape(-1).zero_()  # This one is a copy.
    y.contiguous().to(torch.float32)[0].relu_()
    y[y > 1] = 0.5
    return y, row + 0, columns + 0


def branch(x):
    return torch.cond(x.sum() > 0, lambda x: (x.sin(), x[:1] + 1), lambda x: (x * 2, x[1:2] - 1), (x,))


def loop(x):
    def step(count, y):
        return count + 1, y * 2 + x

    return torch.while_loop(lambda count, y: (count < 20) & (y.abs().sum() < 100), step, (torch.tensor(0), x.clone()))


def data_dependent(x):
    count = (x[:, 0] > 0).sum().item()
    torch._check(count >= 0)
    torch._check(count <= x.shape[0])
    return x[:count] * count, x[x[:, 1] > 0].sum(0) + x.max().item(), x.gt(0).nonzero()


def size_arithmetic(x):
    n = x.shape[0]
    half, real = (n + 1) // 2, torch.sym_float(n)
    numbers = [n * n - 1, n // 3 + n % 3, -n, n**2, n << 2, n >> 1, n / 4, torch.sym_int(real * 1.5)]
    numbers += [
        torch.sym_min(n, 4),
        torch.sym_max(n, 4),
        torch.sym_sqrt(real),
        real**1.5,
        torch.sym_ite((n > 3) & (n != 7), n, half),
    ]
    numbers += [torch.sym_ite(torch.sym_not((n < 4) | (n == 5)), n, half), x.numel()]
    return x[:half], x.reshape(2 * n, -1), torch.stack([x[0, 0] * 0 + number for number in numbers])


def blocks(x):
    with torch.enable_grad():
        y = x.exp()
    with torch.autocast("cpu", enabled=False):
        return y @ y.t()


def rotary(x):
    angles = torch.arange(x.shape[0])[:, None] * torch.tensor([1.0, 0.1])
    turned = torch.view_as_complex(x.reshape(-1, 2, 2)) * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(1)


def checks(x):
    torch.ops.aten._assert_async.msg(x.isfinite().all(), "x is finite")
    return x * torch.ops.aten._local_scalar_dense((x[:, 0] > 0).sum())


def no_dropout(x):
    y = torch.native_dropout(torch.feature_dropout(x, 0.5, False), 0.5, False)[0]
    return torch.ops.aten.conj(torch.ops.aten.contiguous(y.t()))


FUNCTIONS = checks, no_dropout, through_views, branch, loop, data_dependent, size_arithmetic, blocks, rotary
PROGRAMS = {each.__name__.lower(): each for each in (Cache, Layouts, Recurrent, *FUNCTIONS)}


def export(name):
    """The module, its program with an open first axis, and the arguments of some runs."""
    torch.manual_seed(0)
    make = PROGRAMS[name]
    module = (Function(make) if make in FUNCTIONS else make()).eval()
    shapes = ({0: Dim.DYNAMIC},)
    program = torch.export.export(
        module, (torch.randn(6, 4),), dynamic_shapes=(shapes,) if make in FUNCTIONS else shapes
    )
    return module, program, [(torch.randn(rows, 4) + mean,) for rows, mean in ((3, 0.5), (5, -0.5), (7, 0))]
