/* The only file that knows which drivers were built. */
#include "runtime/devices/devices.h"

extern const tn_driver tn_opencl_driver, tn_cuda_driver, tn_metal_driver, tn_vta_driver;

#ifdef TN_HAVE_OPENCL
#define OPENCL &tn_opencl_driver
#else
#define OPENCL NULL
#endif
#ifdef TN_HAVE_CUDA
#define CUDA &tn_cuda_driver
#else
#define CUDA NULL
#endif

const tn_api tn_apis[] = {
    {"opencl", "OpenCL", OPENCL, "build Tenon with -DTENON_OPENCL=ON",
     "install the GPU vendor's OpenCL driver, or PoCL to run on the CPU (on Debian or Ubuntu: apt install "
     "pocl-opencl-icd)"},
    {"cuda", "CUDA", CUDA, "build Tenon with -DTENON_CUDA=ON",
     "check that nvidia-smi lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it"},
    {"metal", "Metal", &tn_metal_driver, "it is only built on Apple's systems", "a virtual machine may have none"},
    {"vta", "VTA", &tn_vta_driver, .is_simulated = true},
    {0},
};
const char tn_api_names[] = "opencl, cuda, metal and vta";
