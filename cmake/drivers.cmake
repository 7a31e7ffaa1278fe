# Which GPU drivers join runtime_sources, and the table that lists them. None needs its vendor's SDK.
option(TENON_OPENCL "Build the OpenCL driver" ON)
option(TENON_CUDA "Build the CUDA driver" ON)

set(driver_folder ${PROJECT_SOURCE_DIR}/src/runtime/devices)
list(FILTER runtime_sources EXCLUDE REGEX "/src/runtime/devices/(opencl|cuda)[^/]*$")

function(tenon_driver name)
    string(TOLOWER ${name} stem)
    file(GLOB sources CONFIGURE_DEPENDS ${driver_folder}/${stem}*.c)
    set(runtime_sources ${runtime_sources} ${sources} PARENT_SCOPE)
    set_property(SOURCE ${driver_folder}/table.c APPEND PROPERTY COMPILE_DEFINITIONS TN_HAVE_${name})
endfunction()

if(TENON_OPENCL)
    tenon_driver(OPENCL)
endif()
if(TENON_CUDA)
    tenon_driver(CUDA)
endif()
