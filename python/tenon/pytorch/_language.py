"""Exports a model of transformers as the decoder, and perhaps the encoder, that a Generator takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import Dim
from transformers import DynamicCache, EncoderDecoderCache

from .._errors import UnsupportedError
from .._programs import Program
from . import _export

# PyTorch takes sizes of 0 and 1 as fixed, and equal sizes as perhaps the same one.
_PAST, _NEW, _SOURCE = 5, 3, 7
_LENGTH_AXIS = 2


def configuration(model: Any) -> dict[str, str]:
    settings = {"config.json": model.config, "generation_config.json": model.generation_config}
    return {name: config.to_json_string(use_diff=False) for name, config in settings.items() if config}


def _cache_of(tensors: Sequence[torch.Tensor]) -> DynamicCache:
    """With no configuration every layer keeps all its keys, and the mask alone makes a window slide."""
    cache = DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def _named(prefix: str, cache: DynamicCache) -> dict[str, torch.Tensor]:
    return {
        f"{prefix}.{i}.{kind}": tensor
        for i, layer in enumerate(cache.layers)
        for kind, tensor in (("key", layer.keys), ("value", layer.values))
    }


class _Part(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def decode(self, ids: torch.Tensor, states: torch.Tensor, cache: EncoderDecoderCache) -> torch.Tensor:
        return self.model(
            decoder_input_ids=ids, encoder_outputs=(states,), past_key_values=cache, use_cache=True
        ).logits


class _Decoder(_Part):
    def forward(self, ids: torch.Tensor, past: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        cache = _cache_of(past)
        logits = self.model(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return {"logits": logits.float(), **_named("present", cache)}


class _Encoder(_Part):
    """It also gives cross-attention's keys and values, for which the rest of the decoder's step is not needed."""

    def forward(self, source: torch.Tensor) -> dict[str, torch.Tensor]:
        states = self.model.get_encoder()(source).last_hidden_state
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self.decode(torch.zeros(1, 1, dtype=torch.int64, device=source.device), states, cache)
        return _named("present.encoder", cache.cross_attention_cache)


class _CrossDecoder(_Part):
    def forward(
        self, ids: torch.Tensor, past: list[torch.Tensor], cross: list[torch.Tensor]
    ) -> dict[str, torch.Tensor]:
        cache = EncoderDecoderCache(_cache_of(past), _cache_of(cross))
        # Once the cache has its keys and values, only the shape of the encoder's result is read.
        states = cross[0].new_zeros(1, cross[0].shape[_LENGTH_AXIS], self.model.config.hidden_size)
        return {"logits": self.decode(ids, states, cache).float(), **_named("present", cache.self_attention_cache)}


def _ids(model: Any, count: int) -> torch.Tensor:
    return torch.ones(1, count, dtype=torch.int64, device=model.device)


def _export_decoder(part: _Part, cross: dict[str, torch.Tensor], is_source_open: bool) -> Program:
    extra = [[tensor.clone(memory_format=torch.contiguous_format) for tensor in cross.values()]] if cross else []
    cause = None
    try:
        first = part(_ids(part.model, _PAST), [], *extra)
    except Exception as error:
        first, cause = {}, error
    past = {name.replace("present", "past", 1): x.contiguous() for name, x in first.items() if name != "logits"}
    if not past or any(x.shape[_LENGTH_AXIS] != _PAST for x in past.values()):
        raise UnsupportedError(
            f"{type(part.model).__name__} does not run with a plain cache of keys and values; export it with its state "
            "as inputs and outputs, by torch.export or to ONNX, and give that"
        ) from cause
    source = {_LENGTH_AXIS: Dim.DYNAMIC} if is_source_open else None
    shapes = ({1: Dim.DYNAMIC}, [{_LENGTH_AXIS: Dim.DYNAMIC}] * len(past), *([source] * len(each) for each in extra))
    program = _export.export(part, (_ids(part.model, _NEW), [*past.values()], *extra), {}, dynamic_shapes=shapes)
    return _export.to_program(program, ["input_ids", *past, *(name.replace("present", "past", 1) for name in cross)])


def export(model: Any) -> Program | dict[str, Program]:
    if model.training:
        raise UnsupportedError(f"{type(model).__name__} is in training mode; call eval() on it first")
    with torch.no_grad():
        if not model.config.is_encoder_decoder:
            return _export_decoder(_Decoder(model), {}, False)
        name, config = model.main_input_name, model.config
        if name == "input_ids":
            source, shapes = _ids(model, _SOURCE), ({1: Dim.DYNAMIC},)
        elif config.model_type == "whisper":
            size = (1, config.num_mel_bins, 2 * config.max_source_positions)
            source, shapes = torch.zeros(size, dtype=model.dtype, device=model.device), None
        else:
            raise UnsupportedError(
                f"the shape of {type(model).__name__}'s {name!r} is not known; export its encoder and its decoder, by "
                "torch.export or to ONNX, and give those"
            )
        encoder = _export.export(_Encoder(model), (source,), {}, dynamic_shapes=shapes)
        decoder = _export_decoder(_CrossDecoder(model), _Encoder(model)(source), shapes is not None)
        return {"decoder": decoder, "encoder": _export.to_program(encoder, [name])}
