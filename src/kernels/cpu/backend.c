#include "kernels/cpu/backend.h"

tn_backend tn_cpu_backend(const tn_machine *machine) { return (tn_backend){tn_plain_backend.emit, machine}; }
