"""Small transformers in PyTorch, each written in another of the usual ways, and their ONNX files."""

import warnings

import numpy as np
import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, LENGTH, WORDS, LAYERS = 24, 4, 10, 30, 2
HEAD = WIDTH // HEADS


def by_head(x):
    return x.unflatten(-1, (-1, HEAD)).transpose(1, 2)


class BertLayer(nn.Module):
    """Attention spelt out, with a mask that is added."""

    def __init__(self):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 40), nn.Linear(40, WIDTH)
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x, bias):
        scores = by_head(self.query(x)) @ by_head(self.key(x)).transpose(2, 3) / HEAD**0.5 + bias
        x = self.first(x + self.out((scores.softmax(-1) @ by_head(self.value(x))).transpose(1, 2).flatten(2)))
        return self.second(x + self.down(functional.gelu(self.up(x))))


class Bert(nn.Module):
    def __init__(self, relative=False):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.ModuleList(BertLayer() for _ in range(LAYERS))
        self.relative = torch.randn(HEADS, LENGTH, LENGTH) if relative else 0

    def forward(self, ids, mask):
        x, bias = self.words(ids) + self.places, (1.0 - mask[:, None, None].float()) * -1e4 + self.relative
        for layer in self.layers:
            x = layer(x, bias)
        return x


class RmsNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return self.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


class LlamaLayer(nn.Module):
    """Shared keys with a norm for each head, rotary embeddings of either kind, and a gated MLP."""

    def __init__(self, interleaved):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 2 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH, bias=False)
        self.gate, self.up, self.down = nn.Linear(WIDTH, 40), nn.Linear(WIDTH, 40), nn.Linear(40, WIDTH)
        self.first, self.second = RmsNorm(WIDTH), RmsNorm(WIDTH)
        self.key_norm, self.interleaved = nn.Identity() if interleaved else RmsNorm(HEAD), interleaved

    def rotated(self, x):
        angles = torch.arange(LENGTH)[:, None] * 0.5 ** torch.arange(HEAD // 2)
        if self.interleaved:
            even, odd = x[..., ::2], x[..., 1::2]
            turned = even * angles.cos() - odd * angles.sin(), odd * angles.cos() + even * angles.sin()
            return torch.stack(turned, -1).flatten(-2)
        angles, (low, high) = torch.cat([angles, angles], -1), x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()

    def forward(self, x, seen):
        query, key, value = map(by_head, self.qkv(self.first(x)).split([WIDTH, WIDTH // 2, WIDTH // 2], -1))
        key, value = (each.repeat_interleave(2, 1) for each in (self.rotated(self.key_norm(key)), value))
        mixed = functional.scaled_dot_product_attention(self.rotated(query), key, value, seen)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.second(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self, interleaved=False):
        super().__init__()
        self.words, self.norm, self.head = nn.Embedding(WORDS, WIDTH), RmsNorm(WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(LlamaLayer(interleaved) for _ in range(LAYERS))

    def forward(self, ids, mask):
        x, seen = self.words(ids), torch.ones(LENGTH, LENGTH).tril().bool() & mask[:, None, None].bool()
        for layer in self.layers:
            x = layer(x, seen)
        return self.head(self.norm(x))


class Vit(nn.Module):
    """PyTorch's own layers, which put the tokens' axis first, after patches or a convolutional stem."""

    def __init__(self, overlap=0):
        super().__init__()
        self.stem = nn.Conv2d(3, WIDTH, 4 + 2 * overlap, 4, overlap)
        self.token, self.places = nn.Parameter(torch.randn(1, 1, WIDTH)), nn.Parameter(torch.randn(LENGTH, WIDTH))
        options = {"activation": nn.GELU("tanh"), "batch_first": True, "norm_first": True}
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(WIDTH, HEADS, 40, **options) for _ in range(LAYERS)))
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 7)

    def forward(self, image):
        x = torch.cat([self.token.expand(len(image), -1, -1), self.stem(image.float()).flatten(2).transpose(1, 2)], 1)
        return self.head(self.norm(self.layers(x + self.places))[:, 0])


def samples_for(kind, count=4):
    random = np.random.default_rng(0)
    if kind is Vit:
        return {"image": random.normal(size=(count, 3, 12, 12)).astype(np.float32)}
    mask = np.arange(LENGTH) < random.integers(3, LENGTH, (count, 1))
    mask[:, 1] = random.integers(0, 2, count)
    return {"ids": random.integers(0, WORDS, (count, LENGTH)), "mask": mask.astype(np.int64)}


def export(path, kind, dynamo=False, opset=17, batch=1, **options):
    """Matrices are made larger than PyTorch starts them, so that attention is far from a plain mean."""
    torch.manual_seed(0)
    module, example = kind(**options).eval(), samples_for(kind, batch)
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.mul_(2) if parameter.ndim == 2 and "words" not in name else parameter.add_(
                torch.randn_like(parameter) / 10
            )
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": list(example), "output_names": ["y"]}
        inputs = tuple(map(torch.from_numpy, example.values()))
        torch.onnx.export(module, inputs, path, dynamo=dynamo, opset_version=opset, verbose=False, **names)
    return path
