/* Prints the float32 GFLOP/s that N threads reach doing nothing but multiply-adds in registers.
 *
 *     cc -O2 -march=native -ffp-contract=fast -pthread fma_peak.c -o fma_peak && ./fma_peak N */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 16 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

enum { STEPS = 20000000, TRIALS = 7, MAX_THREADS = 1024 };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

/* The chains are independent, and enough to hide an FMA's latency. Volatile keeps the compiler from folding them. */
static void *multiply_add(void *unused) {
    volatile float seed = 0.5F;
    vector factor = (vector){0} + seed, term = factor + seed, chains[CHAINS];
    for (int i = 0; i < CHAINS; i++) chains[i] = term + seed + (float)i;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++) chains[i] = chains[i] * factor + term;
    }
    for (int i = 0; i < CHAINS; i++)
        for (int lane = 0; lane < LANES; lane++) seed += chains[i][lane];
    return unused;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1 || count > MAX_THREADS) {
        fprintf(stderr, "usage: fma_peak THREADS\n");
        return 2;
    }
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        pthread_t threads[MAX_THREADS];
        double start = seconds();
        for (int i = 0; i < count; i++)
            if (pthread_create(&threads[i], NULL, multiply_add, NULL) != 0) {
                fprintf(stderr, "fma_peak: cannot start %ld threads\n", count);
                return 1;
            }
        for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
        double rate = 2.0 * LANES * CHAINS * STEPS * (double)count / (seconds() - start);
        if (rate > best) best = rate;
    }
    printf("%.1f\n", best / 1e9);
    return 0;
}
