/* In a program for a device, every tensor is kept in the device's memory. */
#ifndef TN_LOWER_COPIES_H
#define TN_LOWER_COPIES_H

#include "ir/loop/loop.h"

/* Adds the copies that let the host read a size or a condition, and run a kernel that was left to the CPU. */
void tn_insert_copies(tn_ctx *c, tn_function *host);

#endif
