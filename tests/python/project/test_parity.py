"""Whatever the command can do to a model can be done from C and from Python. This is the one list of all three."""

import ctypes
import inspect
import os
import re

import pytest
from helpers import ROOT, Tenon, dense_layer

import tenon as library

# Each command, with its C function and its Python function.
COMMANDS = {
    "inspect": ("tn_compiler_inspect", library.inspect),
    "compile": ("tn_compiler_write", library.compile_to_file),
    "export": ("tn_compiler_export", library.export),
    "run": ("tn_compiler_build_with", library.compile),
    "generate": ("tn_generator_create", library.Generator),
    "bench": ("tn_bench", library.bench),
    "profile": ("tn_profile", library.profile),
    "verify": ("tn_verify", library.verify),
    "tune": ("tn_tune", library.tune),
    "compare": ("tn_compare_dtypes", library.compare),
    "devices": ("tn_find_devices", library.devices),
    "ops": ("tn_list_operators", library.operators),
}
SERVICES = {"serve", "relay"}  # These are programs of their own, and are given no model.

# Each option, or (command, option) where it differs, with its spelling in C and in Python.
# In C it is a "key" of tn_compiler_set_option, a function, a function.parameter or a struct.field.
# In Python it is a parameter of the command's function, or of the function that is given with it.
OPTIONS = {
    "--input": ("tn_tool_options.inputs", "inputs"),
    ("run", "--input"): ("tn_session_set_input", (library.Model.run, "inputs")),
    ("compare", "--input"): ("tn_tool_options.inputs", "samples"),
    ("compile", "--output"): ("tn_compiler_write.path", "path"),
    ("export", "--output"): ("tn_compiler_export.folder", "folder"),
    ("tune", "--output"): ("tn_tune.records", "records"),
    ("compare", "--labels"): ("tn_compare_dtypes.labels", "labels"),
    ("compare", "--dtype"): ("tn_compare_dtypes.dtypes", "dtypes"),
    "--budget": ("tn_tune.budget_seconds", "budget"),
    ("bench", "--runs"): ("tn_bench.runs", "runs"),
    ("profile", "--runs"): ("tn_profile.runs", "runs"),
    "--max-tokens": ("tn_generate_options.max_tokens", (library.Generator.generate, "max_tokens")),
    "--stop": ("tn_generate_options.stop", (library.Generator.generate, "stop")),
    "--suppress": ("tn_generate_options.suppress", (library.Generator.generate, "suppress")),
    "--draft": ("tn_generate_options.draft", (library.Generator.generate, "draft")),
    "--temperature": ("tn_generate_options.temperature", (library.Generator.generate, "temperature")),
    "--top-k": ("tn_generate_options.top_k", (library.Generator.generate, "top_k")),
    "--top-p": ("tn_generate_options.top_p", (library.Generator.generate, "top_p")),
    "--repetition-penalty": (
        "tn_generate_options.repetition_penalty",
        (library.Generator.generate, "repetition_penalty"),
    ),
    "--decoder-ids": ("tn_generate_options.decoder_ids", (library.Generator.generate, "decoder_ids")),
    "--ids": ("tn_generator_start.ids", (library.Generator.generate, "ids")),
    ("generate", "--input"): ("tn_generate_options.inputs", (library.Generator.generate, "inputs")),
    "--generator": ("tn_generator_save", (library.Generator.save, "path")),
    "--encoder": ("tn_generator_options.encoder", (library.Generator, "encoder")),
    "--context": ("tn_generator_options.context", (library.Generator, "context")),
    "--chunk": ("tn_generator_options.chunk", (library.Generator, "chunk")),
    "--prompt-tokens": ("tn_generator_bench_options.prompt_tokens", (library.Generator.bench, "prompt_tokens")),
    "--new-tokens": ("tn_generator_bench_options.new_tokens", (library.Generator.bench, "new_tokens")),
    "--depth": ("tn_generator_bench_options.depth", (library.Generator.bench, "depth")),
    "--trace": ("tn_profile_write_trace", "trace"),
    "--dump-tensors": ("tn_dump_tensors", (library.dump_tensors, "model")),
    "--params": ('"params"', "params"),
    "--entry": ("tn_compiler_choose_entries", "entry"),
    "--metadata": ("tn_compiler_set_metadata", "metadata"),
    "--shape": ("tn_compiler_set_shape", "shapes"),
    "--typical": ("tn_compiler_set_typical", "typical"),
    "--const": ("tn_compiler_set_constant", "constants"),
    "--outputs": ("tn_compiler_set_outputs", "outputs"),
    "--state": ("tn_compiler_add_state", "state"),
    "--operator": ("tn_compiler_add_operator", "operators"),
    "--state-dtype": ('"state-dtype"', "state_dtype"),
    "--dtype": ('"dtype"', "dtype"),
    "--weights": ('"weights"', "weights"),
    "--calibration": ("tn_compiler_add_samples", "calibration"),
    "--ranges": ('"ranges"', "ranges"),
    "--no-bias-correction": ('"bias-correction"', "bias_correction"),
    "--max-error": ('"max-error"', "max_error"),
    "--max-layer-error": ('"max-layer-error"', "max_layer_error"),
    "--keep-float": ('"keep-float"', "keep_float"),
    "--target": ('"target"', "target"),
    "--target-host": ('"target-host"', "target_host"),
    "--tuning": ('"tuning"', "tuning"),
    "--no-fallback": ('"fallback"', "fallback"),
    "-O": ('"optimize"', "optimize"),
    "--symbol-prefix": ('"symbol-prefix"', "symbol_prefix"),
    "--dump-code": ('"dump-code"', "dump_code"),
    "--no-cache": ('"cache"', "cache"),
    "--device": ("tn_tool_options.device", "device"),
    "--threads": ("tn_tool_options.threads", "threads"),
    "--seed": ("tn_tool_options.seed", "seed"),
    "--remote": ("tn_tool_options.remote", "remote"),
    ("run", "--remote"): ("tn_tool_options.remote", (library.Remote.compile, "model")),
    ("devices", "--remote"): ("tn_remote_describe", (library.connect, "address")),
    "--key": ("tn_remote_options.key", (library.connect, "key")),
    "--secret-file": ("tn_remote_options.secret_file", (library.connect, "secret_file")),
    "--board": ("tn_tool_options.board", "board"),
    ("export", "--board"): ("tn_compiler_export.board", "board"),
    "--serial": ("tn_board_options.serial", "serial"),
    "--flash": ("tn_board_options.flash", "flash"),
    "--timeout": ("tn_board_options.timeout_seconds", "timeout"),
}
# These do nothing to a model. They turn files into arrays, or outputs into text, pictures and files.
READING = {"--scale", "--mean", "--std", "--bgr", "--background", "--sample-rate"}
PRINTING = {"--json", "--help", "--top", "--draw", "--boxes", "--min-score", ("run", "--labels"), ("run", "--output")}
NO_EFFECT = {("compile", "--threads")}
# The command sets these by itself: from -i and NAME=FILE, for `compile`'s report, for `verify`, and on a terminal.
IMPLIED = {"examples", '"name"', '"measure-layers"', '"keep-layers"', "progress"}

HEADERS = re.sub(r"/\*.*?\*/", "", "".join(path.read_text() for path in (ROOT / "include").rglob("*.h")), flags=re.S)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """From each command that the help lists to its options, by their long names."""
    command = Tenon(tmp_path_factory.mktemp("parity"), tmp_path_factory.mktemp("cache"))
    names = re.findall(r"^  (\w+)  ", command.call("--help").stdout, re.M)
    return {name: re.findall(r"^  (?:-\w, )?(-[\w-]+)", command.call(name, "--help").stdout, re.M) for name in names}


@pytest.fixture(scope="module")
def keys():
    """The keys of tn_compiler_set_option, as its refusal of another lists them."""
    with (
        library._compiler._open(dense_layer(), "interp", {}) as compiler,
        pytest.raises(library.ArgumentError) as error,
    ):
        library._c.compiler_set_option(compiler, b"?", b"")
    return {f'"{key}"' for key in re.split(", | and ", str(error.value).partition("there are ")[2])}


def is_in_c(spelling, keys):
    if spelling.startswith('"'):
        return spelling in keys
    name, _, part = spelling.partition(".")
    struct = re.search(rf"typedef struct {name} {{(.*?)}}", HEADERS, re.S)
    function = re.search(rf"TN_API [^;(]*\b{name}\((.*?)\);", HEADERS, re.S)
    found = struct or (hasattr(ctypes.CDLL(os.environ["TENON_LIBRARY"]), name) and function)
    return bool(found) and (not part or re.search(rf"\b{part}\b", found[1]) is not None)


def keywords(function):
    """Its parameters, and the keys of the TypedDict that its **options unpack."""
    parameters = inspect.signature(function).parameters
    unpacked = re.fullmatch(r"Unpack\[(\w+)\]", parameters["options"].annotation) if "options" in parameters else None
    return {*parameters, *(getattr(library, unpacked[1]).__annotations__ if unpacked else ())}


def problems(command, given, keys):
    """The command's options that are not in the list, or whose spelling in C or in Python does not exist."""
    found = []
    for flag in given:
        if {flag, (command, flag)} & (READING | PRINTING | NO_EFFECT):
            continue
        if not (row := OPTIONS.get((command, flag), OPTIONS.get(flag))):
            found.append(f"{flag} is not in the list")
            continue
        function, keyword = row[1] if isinstance(row[1], tuple) else (COMMANDS[command][1], row[1])
        found += [f"{flag} is not in C"] * (not is_in_c(row[0], keys))
        found += [f"{flag} is not in Python"] * (keyword not in keywords(function))
    return found


def test_the_list_has_every_command(flags):
    assert set(flags) == set(COMMANDS) | SERVICES


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_and_its_options_are_in_c_and_in_python(flags, keys, command):
    c_function, function = COMMANDS[command]
    assert is_in_c(c_function, keys)
    assert function.__name__ in library.__all__
    assert "--json" in flags[command]
    assert problems(command, flags[command], keys) == []


def test_the_list_has_no_option_that_the_command_lacks(flags):
    known = {item for command, given in flags.items() for flag in given for item in (flag, (command, flag))}
    assert (set(OPTIONS) | READING | PRINTING | NO_EFFECT) - known == set()


def test_c_and_python_have_no_option_that_the_list_lacks(keys):
    listed = {spelling for row in OPTIONS.values() for spelling in row} | IMPLIED
    assert (keys | set(library.ToolOptions.__annotations__)) - listed == set()


def test_planted_gaps_are_found(keys, monkeypatch):
    monkeypatch.setitem(OPTIONS, "--key-only", ('"missing"', "runs"))
    monkeypatch.setitem(OPTIONS, "--field-only", ("tn_tool_options.missing", "missing"))
    assert problems("bench", ["--new", "--key-only", "--field-only", "--runs"], keys) == [
        "--new is not in the list",
        "--key-only is not in C",
        "--field-only is not in C",
        "--field-only is not in Python",
    ]
