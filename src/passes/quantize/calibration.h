/* Statistics of a graph's float tensors on the user's samples. Every quantization scheme starts from these. */
#ifndef TN_PASSES_QUANTIZE_CALIBRATION_H
#define TN_PASSES_QUANTIZE_CALIBRATION_H

#include "ir/graph/graph.h"
#include "runtime/tensor.h"
#include "support/map.h"

/* The nodes to probe, each once. */
typedef struct {
    tn_nodes nodes;
    tn_map places;
} tn_watchlist;

/* Adds a node if it is new, and returns its place in the list. */
int tn_watch(tn_ctx *c, tn_watchlist *list, tn_node *n);

/* A graph that was compiled to return some of its tensors, and the samples to run it on. */
typedef struct tn_probe {
    tn_watchlist watched;
    int runs; /* that the samples make up */
    /* Runs the nth sample, and returns each node's row-major value. Those are valid until the next run. */
    const DLTensor *const *(*run)(tn_ctx *c, struct tn_probe *probe, int nth);
    /* Frees the compiled graph before the compilation ends. The probe cannot run after that. */
    void (*release)(struct tn_probe *probe);
} tn_probe;

/* Picks `count` runs that are spread evenly over all of a probe's, and returns the nth of them. */
static inline int tn_spread_run(const tn_probe *probe, int nth, int count) {
    return (int)((int64_t)nth * probe->runs / count);
}

/* The place of a node that a probe has. */
int tn_place_in(tn_ctx *c, const tn_probe *probe, const tn_node *n);

/* A sampler holds the user's samples. The compiler provides it, since running a graph takes a toolchain. */
typedef struct tn_sampler {
    /* The nodes are of the outermost graph, and may be dead. The graph is not changed. If `selector` is not NULL, the
     * graph's last input is an int32 scalar that has no samples, and each run reads its value from there. */
    tn_probe *(*prepare)(tn_ctx *c, const struct tn_sampler *sampler, const tn_graph *graph, tn_watchlist nodes,
                         const int32_t *selector);
    void (*tell_progress)(const struct tn_sampler *sampler, const char *stage, int64_t done, int64_t total);
} tn_sampler;

typedef enum { TN_RANGE_MSE, TN_RANGE_MIN_MAX, TN_RANGE_PERCENTILE } tn_range_method;

/* How the user wants a model quantized. */
typedef struct {
    const tn_sampler *sampler; /* NULL without samples */
    tn_range_method method;
    double percentile;
    bool corrects_bias;
} tn_calibration;

typedef struct {
    double lo, hi;
} tn_interval;

enum { TN_HISTOGRAM_BINS = 2048 };

typedef struct {
    tn_interval range; /* it includes 0 */
    double *bins;      /* how many values other than 0 fell in each equal part of the range */
    double count;      /* of values, zeros too */
    /* The mean at each position along axis 1, and along the last axis. NULL where that size is not fixed. */
    double *channel_means, *column_means;
} tn_statistics;

/* Maps each of the probe's nodes, which are float32, to its tn_statistics. Values that are not finite are left out. */
tn_map tn_calibrate(tn_ctx *c, const tn_calibration *calibration, tn_probe *probe);

/* Chooses the part of a tensor's range that the 256 quantized values should cover, by the user's method. It includes 0,
 * and is not empty. */
tn_interval tn_choose_range(const tn_calibration *calibration, const tn_statistics *statistics);

static inline const float *tn_floats_of(const DLTensor *t) { return (const float *)tn_dl_data(t); }

#endif
