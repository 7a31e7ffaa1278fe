"""Calls of the operators for which PyTorch's OpInfo database has no samples, by the rules that each must use."""

import torch
import torch.ao.quantization.fx._decomposed
import torchao.quantization  # noqa: F401
import torchvision
from torch import randn, tensor

aten, quantized, ao = torch.ops.aten, torch.ops.quantized_decomposed, torch.ops.torchao
BYTE = -128, 127, torch.int8


def recurrent(name, gates, states=1):
    weights = [randn(gates * 3, *shape) for first in (4, 4, 6, 6) for shape in ((first,), (3,), (), ())]
    first = [randn(4, 2, 3) for _ in range(states)]
    return (
        getattr(aten, name),
        randn(2, 5, 4),
        first if states > 1 else first[0],
        weights,
        True,
        2,
        0.0,
        False,
        True,
        True,
    )


def cell(name, gates, states=1):
    first, rows = [randn(2, 3) for _ in range(states)], gates * 3
    return (
        getattr(aten, name),
        randn(2, 4),
        first if states > 1 else first[0],
        randn(rows, 4),
        randn(rows, 3),
        randn(rows),
        randn(rows),
    )


def boxes(count):
    corners = torch.rand(count, 2) * 4
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * 3], 1)


def regions():
    return torch.cat([tensor([[0.0], [1.0], [1.0]]), boxes(3)], 1)


def projections():
    return 8, 2, randn(24, 8), randn(24), randn(8, 8), randn(8)


def encoder_layers(x, first, rest, padding):
    layer = aten._transformer_encoder_layer_fwd
    return layer(x, 8, 2, *first, True, True, 1e-5, *rest), layer(
        x, 8, 2, *first, False, False, 1e-5, *rest, padding, 1
    )


def round_trip(quantize, dequantize, *how, last=()):
    """Some of the numbers lie halfway between two steps."""

    def call(x, *how):
        steps = quantize(x, *how)
        return steps, dequantize(steps, *how, *last)

    return call, torch.cat([randn(2, 8) * 5, torch.arange(-8, 8).view(2, 8) * 0.15]), *how


def scales(*shape):
    return torch.rand(shape) * 0.1 + 0.05, torch.randint(-9, 9, shape)


def dynamic_blocks(x):
    results = []
    for mapping, block in ("ASYMMETRIC", [1, 4]), ("SYMMETRIC", [1, 8]), ("SYMMETRIC_NO_CLIPPING_ERR", [2, 4]):
        how = ao.choose_qparams_affine(x, mapping, block, torch.int8, -8, 7, 1e-6, torch.float32, torch.int8)
        steps = ao.quantize_affine(x, block, *how, torch.int8, -8, 7)
        results += [*how, steps, ao.dequantize_affine(steps, block, *how, torch.int8, -8, 7)]
    return results


def dynamic_tensor(x):
    how = quantized.choose_qparams.tensor(x, -128, 127, 1e-6, torch.int8)
    return *how, quantized.quantize_per_tensor.tensor(x, *how, *BYTE)


def experts(x, weights, ends):
    import transformers.integrations.moe  # noqa: F401

    return torch.ops.transformers.grouped_mm_fallback(x, weights, ends), aten._grouped_mm(x, weights, ends)


def batch_norms(x, *parameters):
    fixed = aten._native_batch_norm_legit_no_training(x, *parameters, 0.1, 1e-5)[0]
    return fixed, aten._batch_norm_no_update(x, *parameters, 0.1, 1e-3)[0]


def calling(*names):
    """Calls several operators with the same arguments."""
    return lambda *args: [getattr(aten, name)(*args) for name in names]


def each_of(names, make):
    return {names: lambda: (calling(*names.split()), *make())}


def integers():
    return torch.randint(0, 50, (3, 4)), torch.randint(0, 5, (4,))


EXTRA = {
    **{
        name: lambda n=name, g=gates: recurrent(n, g, 1 + (g == 4))
        for name, gates in (("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1))
    },
    **{
        f"{name}_cell": lambda n=name, g=gates: cell(f"{n}_cell", g, 1 + (g == 4))
        for name, gates in (("lstm", 4), ("gru", 3), ("rnn_tanh", 1), ("rnn_relu", 1))
    },
    **each_of("__and__ __or__ __xor__ __lshift__ __rshift__", integers),
    **each_of("alias detach", lambda: (randn(2, 3),)),
    **each_of("_weight_norm _weight_norm_interface", lambda: (randn(3, 4, 2), randn(1, 1, 2), 2)),
    **each_of("_unsafe_index", lambda: (randn(3, 4), [None, tensor([2, -1])])),
    **each_of("_unsafe_index_put", lambda: (randn(3, 4, 2), [tensor([0, 2]), None, tensor([1, 0])], randn(2, 4))),
    **each_of("_reshape_alias", lambda: (randn(3, 4), [2, 6], [6, 1])),
    **each_of("_int_mm", lambda: (torch.randint(-128, 128, shape, dtype=torch.int8) for shape in ((3, 8), (8, 5)))),
    **each_of("type_as", lambda: (randn(5) * 50, tensor([1], dtype=torch.int16))),
    **each_of("hann_window hamming_window blackman_window", lambda: (9, False)),
    **each_of("_upsample_bicubic2d_aa upsample_bicubic2d", lambda: (randn(1, 2, 9, 7), [4, 11], False)),
    **each_of(
        "alpha_dropout feature_alpha_dropout feature_dropout dropout native_dropout", lambda: (randn(2, 3), 0.5, False)
    ),
    "prims.convert_element_type": lambda: (torch.ops.prims.convert_element_type, randn(5) * 9, torch.int32),
    "empty empty_like new_empty empty_strided new_empty_strided empty_permuted": lambda: (
        lambda x: [
            each.copy_(x)
            for each in (
                torch.empty(2, 3),
                torch.empty_like(x),
                x.new_empty(2, 3),
                torch.empty_strided((2, 3), (1, 2)),
                x.new_empty_strided((2, 3), (3, 1)),
                torch.empty_permuted((2, 3), (1, 0)),
            )
        ],
        randn(2, 3),
    ),
    "resize": lambda: (lambda x: aten.resize(x, [2, 2]), randn(2, 3)),
    "_native_batch_norm_legit_no_training _batch_norm_no_update": lambda: (
        batch_norms,
        randn(2, 3, 4),
        *torch.rand(4, 3),
    ),
    "_native_batch_norm_legit_functional": lambda: (
        lambda *args: aten._native_batch_norm_legit_functional(*args, False, 0.1, 1e-5)[0],
        randn(2, 3, 4),
        *torch.rand(4, 3),
    ),
    "_embedding_bag _embedding_bag_forward_only": lambda: (
        lambda *args: [each[0] for each in calling("_embedding_bag", "_embedding_bag_forward_only")(*args)],
        randn(5, 3),
        tensor([4, 1, 1, 0, 2]),
        tensor([0, 2, 2]),
        False,
        1,
    ),
    "log_sigmoid_forward": lambda: (lambda x: aten.log_sigmoid_forward(x)[0], randn(7) * 20),
    "_safe_softmax": lambda: (aten._safe_softmax, tensor([[0, 1.0, -torch.inf], [-torch.inf] * 3]), 1),
    "_fused_rms_norm": lambda: (lambda x, weight: aten._fused_rms_norm(x, [4], weight, 1e-3)[0], randn(3, 4), randn(4)),
    "_scaled_dot_product_flash_attention_for_cpu": lambda: (
        lambda *args: aten._scaled_dot_product_flash_attention_for_cpu(*args, 0.0, True, scale=0.3)[0],
        randn(2, 4, 3, 8),
        randn(2, 2, 5, 8),
        randn(2, 2, 5, 8),
    ),
    "_native_multi_head_attention": lambda: (
        aten._native_multi_head_attention,
        *randn(3, 2, 3, 8),
        *projections(),
        torch.ones(3, 3).triu(1).bool(),
        True,
        True,
        0,
    ),
    "_transformer_encoder_layer_fwd": lambda: (
        encoder_layers,
        randn(2, 3, 8),
        projections()[2:],
        [*randn(4, 8), randn(6, 8), randn(6), randn(8, 6), randn(8)],
        tensor([[False, False, True], [False] * 3]),
    ),
    "_grouped_mm transformers.grouped_mm_fallback": lambda: (
        experts,
        randn(7, 8),
        randn(4, 8, 4),
        tensor([2, 2, 3, 7]).int(),
    ),
    "torchvision.nms": lambda: (torch.ops.torchvision.nms, boxes(30), torch.rand(30), 0.3),
    "torchvision.roi_align": lambda: (
        lambda x, rois: [torchvision.ops.roi_align(x, rois, (2, 3), 0.9, n, n < 0) for n in (-1, 2)],
        randn(2, 2, 8, 8),
        regions(),
    ),
    "torchvision.roi_pool": lambda: (torchvision.ops.roi_pool, randn(2, 2, 8, 8), regions(), (2, 3), 0.9),
    "torchvision.deform_conv2d": lambda: (
        torchvision.ops.deform_conv2d,
        randn(1, 4, 5, 5),
        randn(1, 16, 3, 4),
        randn(2, 2, 2, 2),
        randn(2),
        (2, 1),
        (1, 0),
        1,
        torch.rand(1, 8, 3, 4),
    ),
    "quantized_decomposed.quantize_per_tensor quantized_decomposed.dequantize_per_tensor": lambda: round_trip(
        quantized.quantize_per_tensor, quantized.dequantize_per_tensor, 0.1, 3, -100, 127, torch.int8
    ),
    "quantized_decomposed.quantize_per_channel quantized_decomposed.dequantize_per_channel": lambda: round_trip(
        quantized.quantize_per_channel, quantized.dequantize_per_channel, *scales(8), 1, *BYTE
    ),
    "quantized_decomposed.quantize_per_token quantized_decomposed.dequantize_per_token": lambda: round_trip(
        quantized.quantize_per_token, quantized.dequantize_per_token, *scales(4, 1), *BYTE, last=[torch.float32]
    ),
    "quantized_decomposed.quantize_per_channel_group quantized_decomposed.dequantize_per_channel_group": lambda: (
        round_trip(
            quantized.quantize_per_channel_group,
            quantized.dequantize_per_channel_group,
            *scales(4, 2),
            *BYTE,
            4,
            last=[torch.float32],
        )
    ),
    "quantized_decomposed.choose_qparams": lambda: (dynamic_tensor, randn(3, 5)),
    "torchao.choose_qparams_affine torchao.quantize_affine torchao.dequantize_affine": lambda: (
        dynamic_blocks,
        randn(4, 8),
    ),
    "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask": lambda: (
        torch.fake_quantize_per_tensor_affine,
        randn(20) * 5,
        0.1,
        30,
        0,
        100,
    ),
    "fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask": lambda: (
        torch.fake_quantize_per_channel_affine,
        randn(3, 8) * 5,
        torch.rand(3) * 0.1 + 0.05,
        tensor([1, -4, 0]).int(),
        0,
        -128,
        127,
    ),
    **each_of("max_pool1d", lambda: (randn(1, 2, 7), [3], [2], [1])),
    **each_of("max_pool2d", lambda: (randn(1, 2, 7, 6), [3, 2], [2], [1], [1], True)),
    **each_of("max_pool3d", lambda: (randn(1, 2, 4, 5, 4), [2])),
    **each_of("_upsample_bilinear2d_aa", lambda: (randn(1, 2, 9, 7), [4, 11], False)),
    **each_of("affine_grid_generator", lambda: (randn(2, 2, 3), [2, 1, 3, 4], False)),
    **each_of("col2im", lambda: (randn(1, 8, 6), [3, 4], [2, 2], [1, 1], [0, 0], [1, 1])),
    **each_of("slice_scatter", lambda: (randn(3, 7), randn(3, 3), 1, 1, None, 2)),
    **each_of("instance_norm", lambda: (randn(2, 3, 5), randn(3), randn(3), None, None, True, 0.1, 1e-5, False)),
    "mul add exp": lambda: (lambda x: (x * 2j + (1 - 3j)).exp(), randn(5)),
}
