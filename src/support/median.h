#ifndef TN_SUPPORT_MEDIAN_H
#define TN_SUPPORT_MEDIAN_H

/* Sorts the values, of which there must be at least one. */
double tn_median(double *values, int count);

#endif
