/* A number type of your own: an 8-bit logarithmic one, which stores a sign and a rounded logarithm.
 *
 *     tenon run model.onnx -i inputs.npz --dtype examples/log8.c
 *
 * The top bit is the sign. The other seven count fifths of a doubling, from about 2^-16 up to about 700. Their lowest
 * value stands for 0, or with the sign, for NaN. */
#include <math.h>
#include <stdint.h>

enum { SIGN = 0x80, LARGEST = 0x7f, ONE = 80, STEPS_PER_DOUBLING = 5 };

const int width = 8;

uint32_t encode(float x) {
    if (isnan(x)) return SIGN;
    double steps = round(log2(fabs((double)x)) * STEPS_PER_DOUBLING) + ONE;
    if (steps < 1) return 0;
    return (x < 0 ? SIGN : 0) | (uint32_t)fmin(steps, LARGEST);
}

float decode(uint32_t code) {
    if (!(code & LARGEST)) return code & SIGN ? NAN : 0;
    double size = exp2(((double)(code & LARGEST) - ONE) / STEPS_PER_DOUBLING);
    return (float)(code & SIGN ? -size : size);
}
