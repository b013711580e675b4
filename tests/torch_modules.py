"""Small modules that between them use every operation that is imported from PyTorch."""

import math

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

CASES = {}
"""By name: a function that makes the module, and the shape of one sample."""


class Forward(nn.Module):
    """A module whose forward is a function of (module, x). It joins a list of results."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        results = self.function(self, x)
        if isinstance(results, list):
            return torch.cat([each.reshape(len(x), -1) for each in results], 1)
        return results


def case(shape, parts):
    def enter(function):
        CASES[function.__name__] = lambda: Forward(function, **parts()), shape
        return function

    return enter


def learnt(*shape):
    return nn.Parameter(torch.randn(shape) / 2)


def every(*modules):
    return nn.ModuleList(modules)


def shaken(module):
    """Move a module's parameters off their first values, which for norms are ones and zeros."""
    with torch.no_grad():
        for each in module.parameters():
            each += torch.randn(each.shape) / 10
    return module


@case(
    (6,),
    lambda: {
        "first": nn.Linear(6, 4),
        "each": every(
            *(nn.ReLU(), nn.ReLU6(), nn.LeakyReLU(0.2), nn.PReLU(), nn.PReLU(4), nn.ELU(0.7)),
            *(nn.SELU(), nn.CELU(0.5), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish()),
            *(nn.Sigmoid(), nn.LogSigmoid(), nn.Tanh(), nn.Softplus(2, 5), nn.Softsign()),
            *(nn.Hardtanh(), nn.Hardsigmoid(), nn.Hardswish(), nn.Hardshrink(), nn.Softshrink()),
            *(nn.Tanhshrink(), nn.Threshold(0.1, 2), nn.GLU(), nn.Softmax(1), nn.LogSoftmax(1)),
            nn.Softmin(1),
        ),
    },
)
def activations(m, x):
    x = 5 * m.first(x)
    return [each(x) / 4 for each in m.each]


@case((6,), lambda: {"first": nn.Linear(6, 8), "gain": learnt(), "shift": learnt(4)})
def arithmetic(m, x):
    a, b = m.first(x).chunk(2, 1)
    size = a.abs() + 0.5
    return [
        *(torch.add(a, b, alpha=2), 1 - a * m.gain, -a / size, 2 / size, a**3, size**1.5, 2**b),
        *(size**b, size.sqrt(), size.rsqrt(), size.log(), size.log2(), size.log10(), size.log1p()),
        *(a.exp(), a.expm1(), a.exp2(), a.sin(), a.cos(), (a / 3).tan(), a.sinh(), a.cosh()),
        *(a.erf(), a.square(), a.sign() * b, a.detach() * b, torch.lerp(a, b, m.shift)),
        *(torch.maximum(a, b), torch.min(a, m.shift), a.clamp(-0.2, 0.3), a.clamp(min=b)),
        *(torch.addcmul(a, a, b, value=2), torch.addcdiv(a, b, size), a.double().float()),
        *(x.floor(), x.ceil(), x.round(), x.long().float(), x % 0.7, x.fmod(0.7), x // 0.7),
        torch.where((a > 0) & ~(b <= 0.1) | (a >= b), a, 0.5),
        torch.where((a < 0) ^ (x[:, :4].round() == 0), a, b),
        *(
            a[..., None] ** torch.arange(4),
            torch.cdist(a, m.shift[None]),
            torch.cdist(a[:, None], b[:, None], 1),
        ),
        a.masked_fill(x[:, :4].round() != 0, -1),
    ]


@case((3, 4), lambda: {"first": nn.Linear(4, 6)})
def reductions(m, x):
    x = m.first(x)
    return [
        *(x.sum(1), x.mean((1, 2)), x.amax(2, keepdim=True), x.amin(1), x.max(1).values),
        *(x.min(2)[0], x.argmax(2).float(), x.var(1), x.std((1, 2), unbiased=False)),
        *(*torch.std_mean(x, 2), x.norm(dim=1), x.norm(1, dim=2), torch.linalg.norm(x, dim=(1, 2))),
        *(F.normalize(x, dim=2), x.softmax(1), x.transpose(1, 2).flatten(1).softmax(1)),
        *(x.logsumexp(1), x.cumsum(1), x.cumsum(2), F.cosine_similarity(x[:, 0], x[:, 1])),
        *((x > 0.8).any(1) * x[:, 0], (x > -0.5).all(2).float()),
    ]


@case((4, 5), lambda: {"first": nn.Linear(5, 6), "token": learnt(1, 1, 6), "at": learnt(9, 6)})
def rearranging(m, x):
    x, samples = m.first(x), len(x)
    turned = x.transpose(1, 2)
    return [
        *(
            turned.reshape(samples, 8, 3)[:, 1:],
            x.permute(1, 2, 0)[1].T,
            x.mT[:, ::4],
            x[..., 1::2],
        ),
        *(
            x[:, ::3],
            *x.split([1, 3], 1),
            *x.unbind(1),
            x.flip(1, 2),
            x.roll(1, 2),
            x.narrow(1, 1, 2),
        ),
        *(torch.stack([x, 2 * x], 2), torch.stack([x, x * x], -1), x.repeat(1, 2, 1), x.tril()),
        *(
            x.repeat_interleave(2, 2),
            x[:, :1].expand(-1, 3, -1),
            x.unfold(2, 3, 2),
            x[:, [2, 0, -1]],
        ),
        *(F.pad(x, (1, -2, 0, 1), value=0.5), x[:, torch.tensor([0, 1]), torch.tensor([3, 2])]),
        torch.cat([m.token.expand(samples, -1, -1), x], 1) + m.at[:5],
        torch.cat([x, x.tanh()]).sigmoid().chunk(2)[1],
        x.reshape(samples * 4, 6).tanh().view(samples, 24),
    ]


@case((3, 4), lambda: {"first": nn.Linear(4, 4)})
def in_place(m, x):
    y, out = m.first(x), torch.zeros(len(x), 3, 4)
    row, z = out[:, 1], y * 2
    for step in range(2):
        out[:, step] = y[:, step + 1].tanh()
    out[:, :, ::2] += 1
    z.transpose(1, 2)[:, 0].mul_(3)
    z[:, 2] = 0.5
    z += out
    z[z < -1] = -0.5
    waves = torch.zeros(3, 4)
    waves[:, 0::2] = torch.sin(torch.arange(3.0)[:, None] * torch.tensor([1, 0.1]))
    with torch.no_grad():
        fixed = m.first(x)
    return [row, F.relu((z + waves).unsqueeze_(1), inplace=True), fixed * y, torch.ones_like(y)]


@case(
    (3, 4),
    lambda: {
        "first": nn.Linear(4, 4, bias=False),
        "pairs": nn.Bilinear(4, 4, 2),
        "right": learnt(4, 5),
        "left": learnt(2, 3),
        "stack": learnt(3, 4, 2),
        "row": learnt(4),
    },
)
def products(m, x):
    y = m.first(x)
    return [
        *(y @ m.right, m.left @ y, y @ m.row, torch.bmm(y, x.mT), m.pairs(y, x)),
        *(torch.einsum("bti,tio->bto", y, m.stack), torch.einsum("bik,bjk->bji", y, x)),
        *(torch.einsum("...i,...i", y, x), torch.einsum("bti,bsi,bs->bt", y, x, y[..., 0]) / 4),
        *(torch.addmm(m.right[0], y[:, 0], m.right, alpha=2), (m.right.T @ y[:, 1].T).T),
    ]


@case(
    (3, 12),
    lambda: {
        "each": every(
            nn.Conv1d(3, 4, 3, stride=2, padding=1),
            nn.Conv1d(3, 4, 4, padding="same", dilation=3, bias=False),
            nn.Conv1d(3, 6, 3, groups=3),
            *(nn.Conv1d(3, 2, 3, padding=2, padding_mode=it) for it in ("reflect", "circular")),
            nn.ConvTranspose1d(3, 2, 4, stride=2, padding=1),
            nn.ConvTranspose1d(3, 2, 2, stride=4, padding=3, output_padding=2),
            nn.ConvTranspose1d(3, 2, 5, stride=4, padding=5, dilation=2),
            parametrizations.weight_norm(nn.Conv1d(3, 2, 3, stride=2, padding=2, dilation=2)),
            *(
                nn.Sequential(nn.Conv1d(3, 2, 1), each)
                for each in (
                    *(nn.MaxPool1d(3, 2, 1, ceil_mode=True), nn.AvgPool1d(3, 2, 1)),
                    *(nn.AdaptiveMaxPool1d(1), nn.AdaptiveAvgPool1d(5), nn.AdaptiveMaxPool1d(5)),
                    *(nn.Upsample(scale_factor=2), nn.Upsample(17, mode="linear")),
                )
            ),
        )
    },
)
def sequences(m, x):
    return [each(x) for each in m.each]


@case((2, 4, 4), lambda: {"shared": nn.Conv2d(2, 2, 3), "other": nn.Conv2d(2, 2, 2)})
def filters_and_biases_with_other_uses(m, x):
    scaled = x * m.other.bias[:, None, None]
    return [m.shared(x), F.conv2d(x, m.shared.weight, stride=2), m.other(scaled)]


@case(
    (2, 6, 5),
    lambda: {
        "first": nn.Conv2d(2, 4, 3, padding="same"),
        "each": every(
            nn.Conv2d(4, 6, (2, 3), stride=(2, 1), dilation=(1, 2), groups=2),
            nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="replicate"),
            nn.Conv2d(4, 3, 1, stride=2),
            nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1, groups=2),
            nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.BatchNorm1d(24), nn.Linear(24, 3)),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            *(nn.AdaptiveAvgPool2d((3, 2)), nn.AdaptiveMaxPool2d(1), nn.Upsample((7, 10))),
            *(nn.Upsample((4, 7), mode="bilinear"), nn.PixelShuffle(2), nn.ChannelShuffle(2)),
            nn.Sequential(nn.ZeroPad2d((1, 0, 0, 0)), nn.PixelUnshuffle(2)),
        ),
    },
)
def images(m, x):
    x = m.first(x)
    return [each(x) for each in m.each]


@case(
    (3, 1, 4, 4),
    lambda: {
        "frame": nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2)),
        "rnn": nn.GRU(4, 2, batch_first=True),
    },
)
def frames_in_the_batch(m, x):
    return [m.frame(x.flatten(0, 1)), m.rnn(x.view(-1, 4, 4))[0]]


@case(
    (2, 3, 4),
    lambda: {
        "first": nn.Conv2d(2, 4, 1),
        "twice": nn.BatchNorm2d(4, momentum=0.3, affine=False),
        "each": every(
            *(nn.LayerNorm(4), nn.LayerNorm((4, 3, 4), bias=False), nn.RMSNorm(4), nn.PReLU(4)),
            *(nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True), nn.BatchNorm2d(4)),
        ),
    },
)
def norms(m, x):
    x = m.first(x)
    return [*(each(x) for each in m.each), m.twice(m.twice(x).tanh())]


@case(
    (5, 3),
    lambda: {
        "lstm": nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        "gru": nn.GRU(3, 4, bias=False),
        "plain": every(nn.RNN(3, 2), nn.RNN(3, 2, nonlinearity="relu")),
        "start": learnt(1, 1, 4),
    },
)
def recurrences(m, x):
    outputs, (last, memory) = m.lstm(x)
    steps = x.transpose(0, 1)
    later, end = m.gru(steps, last[-1:] + m.start)
    plain = [each(steps)[0][-1] for each in m.plain]
    return [outputs, memory.transpose(0, 1), later.transpose(0, 1), end.squeeze(0), *plain]


@case(
    (3, 2),
    lambda: {"gru": nn.GRUCell(2, 3), "lstm": nn.LSTMCell(3, 4), "plain": nn.RNNCell(4, 2)},
)
def cells(m, x):
    first, second, third, outputs = x.new_zeros(len(x), 3), None, None, []
    for step in x.unbind(1):
        first = m.gru(step, first)
        second = m.lstm(first, second)
        outputs.append(third := m.plain(second[0], third))
    return torch.stack(outputs, 1)


@case(
    (4, 6),
    lambda: {
        "own": nn.MultiheadAttention(6, 2),
        "across": nn.MultiheadAttention(6, 3, batch_first=True),
        "query": learnt(1, 2, 6),
        "qkv": nn.Linear(6, 18),
        "mask": torch.ones(8, 8).tril(),
    },
)
def attention(m, x):
    steps, samples = x.transpose(0, 1), len(x)
    later = torch.ones(4, 4, dtype=torch.bool).triu(1)
    attended, weights = m.own(steps, steps, steps, attn_mask=later)
    padding = (x[..., 0] > 0) & (torch.arange(4) > 0)
    across = m.across(m.query.expand(samples, -1, -1), x, x, padding, need_weights=False)[0]
    q, k, v = m.qkv(x).view(samples, 4, 3, 2, 3).permute(2, 0, 3, 1, 4)
    scores = (q @ k.transpose(-2, -1) / math.sqrt(3)).masked_fill(m.mask[:4, :4] == 0, -math.inf)
    return [
        *(attended.transpose(0, 1), weights, across, scores.softmax(-1) @ v),
        F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.3),
        F.scaled_dot_product_attention(q, k, v, x[:, None, None, :, 1] > 0.5),
    ]


def _language_model():
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=True)
    parts = {"words": nn.Embedding(7, 8, padding_idx=0), "places": nn.Embedding(9, 8)}
    parts["encoder"] = nn.TransformerEncoder(layer, 1, nn.LayerNorm(8), False)
    parts["head"] = nn.Linear(8, 7)
    parts["head"].weight = parts["words"].weight
    return parts


@case((5,), _language_model)
def tokens(m, x):
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    states = m.encoder(m.words(x) + m.places(torch.arange(5)), mask)
    last = ((x != 0).sum(1) - 1).clamp(min=0)
    return [
        m.head(states) / 4,
        states[torch.arange(len(x)), last],
        states.gather(2, x[..., None]),
        m.places.weight[x] * F.one_hot(x, 8),
    ]


@case(
    (5,),
    lambda: {
        "frozen": nn.Linear(5, 5).requires_grad_(False),
        "tied": nn.Linear(5, 3),
        "again": nn.Linear(5, 5),
        "fixed": torch.randn(5, 5),
        "unused": nn.Linear(2, 2),
    },
)
def sharing(m, x):
    x = m.again(m.frozen(m.again(x @ m.fixed).tanh()))
    return F.linear(m.tied(x).relu(), m.tied.weight.t())


@case((4,), lambda: {"first": nn.Linear(4, 3), "norm": nn.BatchNorm1d(3)})
def branching_on_the_mode(m, x):
    x = m.norm(m.first(x))
    return x * 2 if m.training else x.tanh()
