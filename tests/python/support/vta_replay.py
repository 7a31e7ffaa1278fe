"""A second VTA, written from the specification, that replays what --dump-code wrote: one instruction after another."""

import json

import numpy as np

LOAD, STORE, GEMM, FINISH, ALU = range(5)
UOP, WGT, INP, ACC, OUT, ACC8 = range(6)
OPERATIONS = [
    np.minimum,
    np.maximum,
    np.add,
    lambda a, b: (a << np.maximum(-b, 0)) >> np.maximum(b, 0),
    np.multiply,
]


def fields(word, widths):
    """As a C compiler lays out the bit-fields of 64-bit integers."""
    values, at = [], 0
    for width in widths:
        if at % 64 + width > 64:
            at += -at % 64
        values.append(word >> at & (1 << width) - 1)
        at += width
    return values


class Machine:
    def __init__(self, config, dram):
        batch, block = 1 << config["LOG_BATCH"], 1 << config["LOG_BLOCK"]
        self.dram = dram
        self.elements = {UOP: ("<u4", (1,)), WGT: ("i1", (block, block)), ACC: ("<i4", (batch, block))}
        self.elements |= dict.fromkeys([INP, OUT, ACC8], ("i1", (batch, block)))
        self.bits, self.buffers = {}, {}
        for memory, name in enumerate(["UOP", "WGT", "INP", "ACC"]):
            depth = (1 << config[f"LOG_{name}_BUFF_SIZE"]) // self.size(memory)
            self.bits[memory] = depth.bit_length() - 1
            self.buffers[memory] = np.full((depth, *self.elements[memory][1]), 77, np.int32)

    def size(self, memory):
        dtype, shape = self.elements[memory]
        return np.dtype(dtype).itemsize * int(np.prod(shape))

    def transfer(self, word):
        opcode, _, memory, sram, dram, rows, columns, stride, *pads = fields(
            word, [3, 4, 3, 16, 32, *[16] * 3, *[4] * 4]
        )
        dtype, shape = self.elements[memory]
        in_dram = self.dram.view(dtype).reshape(-1, *shape)
        places = dram + np.arange(rows)[:, None] * stride + np.arange(columns)
        if opcode == STORE:
            in_dram[places.ravel()] = self.buffers[ACC][sram : sram + places.size]
        else:
            padded = np.pad(in_dram[places], [pads[:2], pads[2:], *[(0, 0)] * len(shape)]).reshape(-1, *shape)
            self.buffers[min(memory, ACC)][sram : sram + len(padded)] = padded

    def compute(self, word):
        uop, wgt, inp, acc = (self.bits[memory] for memory in (UOP, WGT, INP, ACC))
        tail = [inp, inp, wgt, wgt] if word & 7 == GEMM else [acc, acc, 3, 1, 16]
        opcode, _, resets, begin, end, outer, inner, *rest = fields(
            word, [3, 4, 1, uop, uop + 1, 14, 14, acc, acc, *tail]
        )
        sums, iterations = self.buffers[ACC], np.indices((outer, inner)).reshape(2, -1)
        for code in self.buffers[UOP][begin:end, 0]:
            starts = fields(int(code), [acc, max(acc, inp), wgt])
            dst, src, weights = (start + np.dot(rest[2 * i : 2 * i + 2], iterations) for i, start in enumerate(starts))
            assert len(set(dst)) == len(dst), "the iterations must be independent, to be taken together"
            if opcode == ALU:
                operation, is_immediate, immediate = rest[4:]
                operand = np.int32((immediate ^ 0x8000) - 0x8000) if is_immediate else sums[src]
                sums[dst] = OPERATIONS[operation](sums[dst], operand)
            elif resets:
                sums[dst] = 0
            else:
                sums[dst] += self.buffers[INP][src] @ self.buffers[WGT][weights].transpose(0, 2, 1)


def replay(description):
    """Checks that the stream with this .json file turns the image before into the image after. Gives its opcodes."""
    stream, stem = json.loads(description.read_text()), description.with_suffix("")
    machine = Machine(stream["config"], np.fromfile(f"{stem}-before.dram", np.uint8))
    before, after = machine.dram.copy(), np.fromfile(f"{stem}-after.dram", np.uint8)
    code = before[stream["instructions"]["address"] :][: stream["instructions"]["bytes"]]
    assert code.tobytes() == description.with_suffix(".bin").read_bytes()
    words = [int.from_bytes(row.tobytes(), "little") for row in code.reshape(-1, 16)]
    assert words[-1] & 7 == FINISH
    for word in words[:-1]:
        (machine.transfer if word & 7 in (LOAD, STORE) else machine.compute)(word)
    assert (after != before).any()
    np.testing.assert_array_equal(machine.dram, after)
    return [word & 7 for word in words]
