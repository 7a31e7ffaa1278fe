/* The timing of the VTA simulator, as a discrete-event simulation. The fetcher dispatches instructions in order to the
 * queues of the three units. A unit starts its next instruction once the tokens that it pops are available, and pushes
 * its own tokens when the instruction completes. */
#include "runtime/devices/vta/simulator.h"

#include <string.h>

#include "runtime/devices/vta/chip.h"
#include "runtime/error.h"

enum { FETCHER = TN_VTA_UNITS, QUEUE_DEPTH = 512, PORT_BYTES = 8 };
/* Concurrent transfers share the DRAM port equally. Work is counted in twelfths of a cycle, so that it divides evenly
 * among up to four transfers. */
enum { PARTS = 12 };

typedef struct {
    int32_t first, count;
} ring;

typedef struct {
    ring positions;
    tn_vta_clock tokens[QUEUE_DEPTH]; /* each token carries its sender's vector clock */
} token_queue;

typedef struct {
    bool is_busy, uses_port;
    int64_t work_left;
} activity;

typedef struct {
    ring positions;
    int32_t numbers[QUEUE_DEPTH];
    token_queue from[2];
    tn_vta_instruction current;
    tn_vta_clock known;
} unit;

typedef struct {
    tn_vta_chip *chip;
    const tn_vta_dram *dram;
    const uint8_t *code;
    int32_t count, fetched;
    int32_t last_store; /* the number of the last STORE fetched, counting from 1 */
    bool has_finished;
    unit units[TN_VTA_UNITS];
    activity activities[TN_VTA_UNITS + 1];
    tn_counters *counters;
    tn_error *err;
} run;

static int push(ring *r) { return (r->first + r->count++) % QUEUE_DEPTH; }

static int pop(ring *r) {
    int first = r->first;
    *r = (ring){(first + 1) % QUEUE_DEPTH, r->count - 1};
    return first;
}

static tn_vta_instruction instruction_at(const run *r, int32_t number) {
    return tn_vta_decode(&r->chip->config, r->code + (int64_t)number * TN_VTA_INSTRUCTION_BYTES);
}

static tn_status fail_at(const run *r, int32_t number, const char *fault) {
    return TN_ERROR(r->err, TN_RUN_FAILED, "VTA instruction %d (%s): %.200s", number,
                    tn_vta_opcode_name(instruction_at(r, number).opcode), fault);
}

static void occupy(run *r, int who, const tn_counters *cost) {
    int64_t bytes = cost->bytes_read + cost->bytes_written;
    r->activities[who] = (activity){true, bytes > 0, PARTS * (cost->cycles + (bytes + PORT_BYTES - 1) / PORT_BYTES)};
    r->counters->gemm_cycles += cost->gemm_cycles;
    r->counters->alu_cycles += cost->alu_cycles;
    r->counters->bytes_read += cost->bytes_read;
    r->counters->bytes_written += cost->bytes_written;
}

static void fetch(run *r, bool *made_progress) {
    activity *a = &r->activities[FETCHER];
    if (r->fetched == r->count || a->work_left > 0) return;
    if (a->is_busy) {
        tn_vta_instruction instruction = instruction_at(r, r->fetched);
        unit *u = &r->units[tn_vta_unit_of(&instruction)];
        if (u->positions.count == QUEUE_DEPTH) return;
        u->numbers[push(&u->positions)] = r->fetched++;
        if (instruction.opcode == TN_VTA_STORE) r->last_store = r->fetched;
        a->is_busy = false;
    } else {
        occupy(r, FETCHER, &(tn_counters){.bytes_read = TN_VTA_INSTRUCTION_BYTES});
    }
    *made_progress = true;
}

/* Returns the queue that a unit pushes tokens to on one side, or NULL if it has no neighbour there. */
static token_queue *queue_towards(run *r, int who, int side) {
    int neighbour = side == TN_VTA_NEXT ? who + 1 : who - 1;
    return neighbour < 0 || neighbour == TN_VTA_UNITS ? NULL : &r->units[neighbour].from[!side];
}

static void retire(run *r, int who, bool *made_progress) {
    unit *u = &r->units[who];
    if (!r->activities[who].is_busy || r->activities[who].work_left > 0) return;
    for (int side = 0; side < 2; side++) {
        token_queue *q = u->current.pushes[side] ? queue_towards(r, who, side) : NULL;
        if (q && q->positions.count == QUEUE_DEPTH) return;
        if (q) q->tokens[push(&q->positions)] = u->known;
        u->current.pushes[side] = false;
    }
    r->activities[who].is_busy = false;
    *made_progress = true;
}

static void take_token(unit *u, token_queue *q) {
    const tn_vta_clock *token = &q->tokens[pop(&q->positions)];
    for (int i = 0; i < TN_VTA_UNITS; i++)
        if (token->finished[i] > u->known.finished[i]) u->known.finished[i] = token->finished[i];
}

static tn_status start(run *r, int who, bool *made_progress) {
    unit *u = &r->units[who];
    if (r->activities[who].is_busy || !u->positions.count) return TN_OK;
    int32_t number = u->numbers[u->positions.first];
    u->current = instruction_at(r, number);
    for (int side = 0; side < 2; side++) {
        if ((u->current.pops[side] || u->current.pushes[side]) && !queue_towards(r, who, side))
            return fail_at(r, number, "its unit has no neighbour on that side to pass a token with");
        if (u->current.pops[side] && !u->from[side].positions.count) return TN_OK;
    }
    for (int side = 0; side < 2; side++)
        if (u->current.pops[side]) take_token(u, &u->from[side]);
    pop(&u->positions);
    u->known.finished[who] = number + 1;
    if (u->current.opcode == TN_VTA_FINISH) {
        if (number != r->count - 1 || u->known.finished[TN_VTA_STORE_UNIT] != r->last_store)
            return fail_at(r, number, "hazard: it must come last, and wait for the last STORE");
        r->has_finished = true;
    }
    tn_counters cost = {0};
    tn_error fault;
    if (tn_vta_execute(r->chip, r->dram, &u->current, &u->known, &cost, &fault) != TN_OK)
        return fail_at(r, number, fault.message);
    occupy(r, who, &cost);
    *made_progress = true;
    return TN_OK;
}

/* Advances time to the next event. Returns false if nothing is in progress. */
static bool advance(run *r) {
    int sharers = 0;
    int64_t cycles = 0, rates[FETCHER + 1] = {0};
    for (int i = 0; i <= FETCHER; i++) sharers += r->activities[i].work_left > 0 && r->activities[i].uses_port;
    for (int i = 0; i <= FETCHER; i++) {
        const activity *a = &r->activities[i];
        if (a->work_left <= 0) continue;
        rates[i] = a->uses_port && sharers ? PARTS / sharers : PARTS;
        int64_t needed = (a->work_left + rates[i] - 1) / rates[i];
        if (!cycles || needed < cycles) cycles = needed;
    }
    for (int i = 0; i <= FETCHER; i++) r->activities[i].work_left -= cycles * rates[i];
    r->counters->cycles += cycles;
    return cycles > 0;
}

/* Checks for deadlock and for a missing FINISH. A leftover token is an error too, since it would let an instruction of
 * the next stream start too soon. */
static tn_status check_final_state(const run *r) {
    for (int who = 0; who < TN_VTA_UNITS; who++)
        if (r->activities[who].is_busy)
            return fail_at(r, r->units[who].known.finished[who] - 1, "deadlock: the queue for its token stays full");
    int32_t stuck = r->count;
    bool has_tokens = false;
    for (const unit *u = r->units; u < r->units + TN_VTA_UNITS; u++) {
        if (u->positions.count && u->numbers[u->positions.first] < stuck) stuck = u->numbers[u->positions.first];
        has_tokens |= u->from[TN_VTA_PREVIOUS].positions.count || u->from[TN_VTA_NEXT].positions.count;
    }
    if (stuck < r->count) return fail_at(r, stuck, "deadlock: it waits for a token that never comes");
    if (r->has_finished && !has_tokens) return TN_OK;
    return TN_ERROR(r->err, TN_RUN_FAILED, "the VTA stream %s",
                    r->has_finished ? "leaves a token in a queue" : "has no FINISH");
}

tn_status tn_vta_simulate(tn_vta_chip *chip, const tn_vta_dram *dram, tn_counters *counters, tn_error *err) {
    const tn_vta_region *code = tn_vta_fixed_region(dram, TN_VTA_INSTRUCTIONS);
    run r = {chip,      dram, code->data, (int32_t)(code->bytes / TN_VTA_INSTRUCTION_BYTES), .counters = counters,
             .err = err};
    for (int b = 0; b < TN_VTA_BUFFERS; b++) memset(chip->marks[b], 0, (size_t)chip->depths[b] * sizeof(tn_vta_marks));
    for (bool made_progress = true; made_progress || advance(&r);) {
        made_progress = false;
        fetch(&r, &made_progress);
        for (int who = 0; who < TN_VTA_UNITS; who++) {
            retire(&r, who, &made_progress);
            TN_TRY(start(&r, who, &made_progress));
        }
    }
    return check_final_state(&r);
}
