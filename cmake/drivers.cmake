# Which GPU drivers join runtime_sources, and the table that lists them. None needs its vendor's SDK.
option(TENON_OPENCL "Build the OpenCL driver" ON)
option(TENON_CUDA "Build the CUDA driver" ON)

set(driver_folder ${PROJECT_SOURCE_DIR}/src/runtime/devices)
list(FILTER runtime_sources EXCLUDE REGEX "/src/runtime/devices/(opencl|cuda|metal)[^/]*$")

function(tenon_driver name)
    if(ARGN)
        set(runtime_sources ${runtime_sources} ${ARGN} PARENT_SCOPE)
        set_property(SOURCE ${driver_folder}/table.c APPEND PROPERTY COMPILE_DEFINITIONS TN_HAVE_${name})
    endif()
endfunction()

if(TENON_OPENCL)
    file(GLOB opencl_sources CONFIGURE_DEPENDS ${driver_folder}/opencl*.c)
    tenon_driver(OPENCL ${opencl_sources})
endif()
if(TENON_CUDA)
    file(GLOB cuda_sources CONFIGURE_DEPENDS ${driver_folder}/cuda*.c)
    tenon_driver(CUDA ${cuda_sources})
endif()
# Away from Apple's systems this one has no functions.
file(GLOB metal_sources CONFIGURE_DEPENDS ${driver_folder}/metal*.c)
tenon_driver(METAL ${metal_sources})
