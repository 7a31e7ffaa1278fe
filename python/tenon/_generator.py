"""Generating tokens with a language model, which tenon/generator.h does."""

from __future__ import annotations

import ctypes
import operator
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypedDict

import numpy as np

from . import _c, _c_generator, _compiler, _hub, _model, _programs, _text, _tools
from ._callbacks import callbacks, warn
from ._compiler import Options, Source
from ._devices import Device
from ._errors import ArgumentError, FileError
from ._tensors import Array, Tensor

if TYPE_CHECKING:
    from typing import Unpack

Ids = Iterable[SupportsIndex]
FinishReason = Literal["stop", "max_tokens", "context"]

_FINISH_REASONS: tuple[FinishReason | None, ...] = (None, "stop", "max_tokens", "context")


class GenerateOptions(TypedDict, total=False):
    """The keywords of `Generator.generate`, `complete` and `chat`.

    stop         the ids that end it, which are not yielded; by default, the model's end tokens
    suppress     the ids that are never chosen; by default, those that the model's configuration suppresses
    draft        how many tokens to guess ahead, by looking them up in the sequence; the tokens stay the same
    temperature  above 0 to draw the tokens at random; by default the most likely one is chosen
    top_k        draws only from this many of the most likely tokens
    top_p        then only from the fewest whose probabilities add up to this
    repetition_penalty  above 1 to make the tokens so far less likely
    seed         makes the draws repeat; by default, the generator's
    inputs       the encoder's inputs by name, such as Whisper's "input_features"
    decoder_ids  what the decoder starts with, if the prompt goes to an encoder
    """

    stop: Ids | SupportsIndex | None
    suppress: Ids | SupportsIndex | None
    draft: int
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    inputs: Mapping[str, Tensor] | None
    decoder_ids: Ids | None


@dataclass(frozen=True)
class GenerationStats:
    """What a generation has done so far. The prefill ends with the first new token."""

    prompt_tokens: int
    reused_tokens: int
    """How much of the prompt was in the cache already."""
    new_tokens: int
    drafted_tokens: int
    accepted_tokens: int
    encode_ms: float
    prefill_ms: float
    decode_ms: float


@dataclass(frozen=True)
class GeneratorBenchmark:
    """What `Generator.bench` measures. The rates are medians over the runs."""

    prefill_tokens_per_s: float
    decode_tokens_per_s: float
    encode_ms: float
    prompt_tokens: int
    new_tokens: int
    depth: int
    runs: int
    threads: int
    target: str


def _is_artifact(path: _c.FilePath) -> bool:
    """The library reports a file that cannot be read."""
    magic = b"\x89TENON"
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(magic)) == magic


def _read_ids(what: str, ids: Any) -> ctypes.Array[ctypes.c_int64]:
    """A tokenizer's batch of one is taken too."""
    if isinstance(ids, str | bytes):
        raise TypeError(f"{what} is token ids, and not text; `complete` and `chat` take text")
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    items = list(items) if isinstance(items, Iterable) else [items]
    if len(items) == 1 and isinstance(items[0], list | tuple):
        items = items[0]
    try:
        return _c.sizes([operator.index(item) for item in items])
    except TypeError:
        raise ArgumentError(f"{what} must be one sequence of token ids, which are whole numbers") from None


def _read_options(max_tokens: int | None, options: GenerateOptions) -> _c_generator.GenerateOptions:
    _compiler.check_keywords(options, GenerateOptions)
    top_p, penalty = options.get("top_p"), options.get("repetition_penalty")
    if penalty == 0:
        raise ArgumentError("the repetition penalty is 0, but must be above 0; 1 is none")
    how = _c_generator.GenerateOptions(
        max_tokens=_c.integer(max_tokens, 0),
        draft=_c.integer(options.get("draft"), 0),
        temperature=options.get("temperature") or 0,
        top_k=_c.integer(options.get("top_k"), 0),
        top_p=1 if top_p is None else top_p or sys.float_info.min,  # To C, 0 is the default.
        repetition_penalty=penalty or 1,
    )
    for key, count in ("stop", "stop_count"), ("suppress", "suppress_count"), ("decoder_ids", "decoder_id_count"):
        if (given := options.get(key)) is not None:
            ids = _read_ids(key, given)
            setattr(how, key, ids)
            setattr(how, count, len(ids))
    if (seed := _model.checked_seed(options.get("seed"))) is not None:
        how.seed = ctypes.pointer(ctypes.c_uint64(seed))
    return how


class Generation(Iterator[int]):
    """The new tokens of one sequence, which are computed as they are asked for. It may be dropped at any point."""

    def __init__(self, generator: Generator, ids: Ids, max_tokens: int | None, options: GenerateOptions) -> None:
        self._generator, self._max_tokens, self._is_closed = generator, max_tokens, max_tokens == 0
        self._handle = ctypes.c_void_p()
        weakref.finalize(self, _c_generator.generation_free, self._handle).atexit = False
        prompt, how = _read_ids("the prompt", ids), _read_options(max_tokens, options)
        arrays = _tools.read_inputs(options.get("inputs"), ())
        _tools.set_inputs(how, arrays.items())
        with generator._lock:
            _c_generator.start(generator._handle, prompt, len(prompt), how, self._handle)
        self._info = _c_generator.generation_describe(self._handle)[0]

    def __next__(self) -> int:
        if self._is_closed:
            raise StopIteration
        token, generator = ctypes.c_int64(), self._generator
        with generator._lock if self._info.new_tokens else generator._interruptible():
            _c_generator.generation_next(self._handle, token)
        if token.value >= 0:
            return token.value
        self.close()
        if self.finish_reason == "context":
            warn(f"the generation ended at the model's context limit of {generator.context} tokens")
        raise StopIteration

    def close(self) -> None:
        """Ends it early, as for a Python generator."""
        self._is_closed = True

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why it ended, or None if it has not."""
        return "max_tokens" if self._max_tokens == 0 else _FINISH_REASONS[int(self._info.finish_reason)]

    @property
    def stats(self) -> GenerationStats:
        return GenerationStats(*(getattr(self._info, field.name) for field in fields(GenerationStats)))


class Generator:
    """A language model: a decoder, or an encoder and its decoder. Threads that share one take turns."""

    def __init__(
        self,
        model: Source,
        target: str = "cpu",
        *,
        threads: int | None = None,
        device: Device | int | None = None,
        seed: int | None = None,
        encoder: _c.FilePath | None = None,
        context: int | None = None,
        chunk: int | None = None,
        tokenizer: _c.FilePath | None = None,
        **options: Unpack[Options],
    ) -> None:
        """Compiles a decoder, given as `compile` takes it, as its folder, or by its name on Hugging Face.

        It also takes a model of transformers, and loads what `save` wrote.

        `encoder` is the encoder's file, if that is not beside the decoder's. `context` is the most tokens that a
        sequence may have, and `chunk` the most that one run takes. `tokenizer` is the folder or the Hugging Face name
        that has tokenizer.json, if the model's does not. The other keywords are those of `compile`.
        """
        self._lock = threading.Lock()
        self._handle = ctypes.c_void_p()
        weakref.finalize(self, _c_generator.free, self._handle).atexit = False
        model = _hub.fetch_model(model) if isinstance(model, str) else model
        self._tokenizer = tokenizer
        self._origin: str | None = None
        if _programs.is_torch_model(model) and hasattr(model, "generation_config"):
            from .pytorch import _language

            self._origin = getattr(model, "name_or_path", None)
            options["metadata"] = {**_language.configuration(model), **(options.get("metadata") or {})}
            model = _language.export(model)
        self._path = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
        encoder_path = None if encoder is None else _c.encode_path(encoder)
        settings = _c_generator.GeneratorOptions(encoder_path, _c.integer(context, 0), _c.integer(chunk, 0))
        where = {"threads": threads, "device": device, "seed": seed, "progress": options.get("progress")}
        with _tools.tool_options(where) as how:
            if isinstance(model, str | os.PathLike) and _is_artifact(model):
                if given := [*options, *["target"] * (target != "cpu")]:
                    raise TypeError(f"{given[0]!r} cannot be used here, since the generator is already compiled")
                _c_generator.load(_c.encode_path(model), how, settings, self._handle)
            else:
                with _compiler._open(model, target, options, _c_generator.open_decoder) as compiler:
                    _c_generator.create(compiler, how, settings, self._handle)
        info = _c_generator.describe(self._handle)[0]
        self.vocabulary: int = info.vocabulary
        self.context: int | None = info.context or None
        """The most tokens that a sequence may have, if that is known."""
        self.chunk: int = info.chunk
        """The most tokens that one run takes. It is 1 for a model that is only right for one at a time."""
        self.can_draft = bool(info.can_draft)
        self.stop: tuple[int, ...] = tuple(info.stop[: info.stop_count])
        """The end tokens that the model's configuration names."""
        self.weight_bytes: int = info.weight_bytes
        self._encodes_prompt = bool(info.encodes_prompt)

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        with self._lock, callbacks() as made:
            try:
                _c_generator.watch(self._handle, made.keep_going, None)
                yield
            finally:
                _c_generator.watch(self._handle, _c.KeepGoing(), None)

    # ---- Token ids

    def generate(self, ids: Ids = (), max_tokens: int | None = None, **options: Unpack[GenerateOptions]) -> Generation:
        """Starts a new sequence, and yields the ids that follow the prompt. A prefix that is in the cache is reused.

        If the model has an encoder of token ids, the prompt goes to that. `GenerateOptions` has the keywords.
        """
        return Generation(self, ids, max_tokens, options)

    def logits(
        self, ids: Ids = (), *, inputs: Mapping[str, Tensor] | None = None, decoder_ids: Ids | None = None
    ) -> Array:
        """The logits after each of the decoder's tokens, from an empty cache, as float32 [tokens, vocabulary]."""
        generation = self.generate(ids, inputs=inputs, decoder_ids=decoder_ids)
        scores = np.empty((generation.stats.prompt_tokens, self.vocabulary), np.float32)
        with self._interruptible():
            _c_generator.generation_logits(generation._handle, scores.ctypes.data)
        return scores

    def reset(self) -> None:
        """Empties the cache and drops the encoder's results, so that the next generation reuses nothing."""
        with self._lock:
            _c_generator.reset(self._handle)

    def save(self, path: _c.FilePath) -> None:
        """Writes one file with the compiled models, their configuration, and the tokenizer if there is one."""
        files = self._text_files()
        keys, values = ((ctypes.c_char_p * len(files))(*map(_c.encode, texts)) for texts in (files, files.values()))
        _c_generator.save(self._handle, _c.encode_path(path), keys, values, len(files))

    def bench(
        self,
        prompt_tokens: int = 512,
        new_tokens: int = 128,
        *,
        depth: int | None = None,
        runs: int | None = None,
        inputs: Mapping[str, Tensor] | None = None,
    ) -> GeneratorBenchmark:
        """Times a random prompt from an empty cache, and greedy decoding after it, or after `depth` tokens."""
        if prompt_tokens < 1 or new_tokens < 1:
            raise ArgumentError("prompt_tokens and new_tokens must be at least 1")
        sizes = _c_generator.BenchOptions(_c.integer(prompt_tokens, 0), _c.integer(new_tokens, 0))
        sizes.runs = _c.integer(runs, 0)
        if depth is not None:
            sizes.depth = ctypes.pointer(ctypes.c_int(_c.integer(depth, 0)))
        arrays = _tools.read_inputs(inputs, ())
        with self._lock, _tools.tool_options({}) as how:
            _tools.set_inputs(how, arrays.items())
            with _tools.report(_c_generator.bench, _c_generator.BenchReport, self._handle, how, sizes) as found:
                figures = {field.name: getattr(found, field.name) for field in fields(GeneratorBenchmark)}
                figures["target"] = _c.decode(found.target)
                return GeneratorBenchmark(**figures)

    # ---- Text

    def _text_files(self) -> dict[str, str]:
        model = _c_generator.model(self._handle)
        saved = {name: _c.decode(text) for name in _text.FILES if (text := _c.model_metadata(model, name.encode()))}
        if not self._tokenizer:
            return saved or _text.read_files(self._path or self._origin or None)
        files = _text.read_files(self._tokenizer)
        if "tokenizer.json" not in files:
            raise FileError(f"tokenizer='{self._tokenizer}' has no tokenizer.json; give that file, or its folder")
        return files

    @cached_property
    def _text(self) -> _text.Text:
        return _text.Text(self._text_files())

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with any special tokens that the tokenizer adds."""
        return self._text.encode(text)

    def decode(self, ids: Ids) -> str:
        """The text of some ids, without special tokens."""
        return self._text.decode(list(_read_ids("ids", ids)))

    def complete(
        self, text: str = "", max_tokens: int | None = None, **options: Unpack[GenerateOptions]
    ) -> Iterator[str]:
        """As `generate`, for text. It yields the new text in pieces, none of which splits a character."""
        return self._stream(self.encode(text) if text else [], max_tokens, options)

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        max_tokens: int | None = None,
        *,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[GenerateOptions],
    ) -> Iterator[str]:
        """Yields the reply to a user's text, or to messages such as {"role": "user", "content": "Hello"}, in pieces.

        The model's chat template gets the messages, and `variables` such as "tools".
        """
        if options.get("stop") is None:
            options["stop"] = [*self.stop, *self._text.end_ids()]
        return self._stream(self._text.encode_chat(messages, variables or {}), max_tokens, options)

    def _stream(self, prompt: list[int], max_tokens: int | None, options: GenerateOptions) -> Iterator[str]:
        if options.get("stop") is None and not self.stop:
            options["stop"] = self._text.end_ids()
        return self._text.stream([] if self._encodes_prompt else prompt, self.generate(prompt, max_tokens, **options))
