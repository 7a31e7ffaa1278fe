/* What the stand-ins for the driver and for NVRTC agree on. */
#ifndef RIG_CUDA_IMAGE_H
#define RIG_CUDA_IMAGE_H

/* A "cubin" or "PTX" is this, and then the source. */
#define RIG_IMAGE_MARK "stand-in image\n"

#define RIG_EXPORT(symbol, ...) __attribute__((visibility("default"))) unsigned symbol(__VA_ARGS__);

#endif
