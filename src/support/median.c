#include "support/median.h"

#include <stdlib.h>

static int compare_values(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double tn_median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, compare_values);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
