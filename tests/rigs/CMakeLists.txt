# Stand-ins for the GPU vendors' libraries, in the build folder's tests/rigs. They are never installed.
if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR TENON_SANITIZE)
    return()
endif()

add_library(rig_common OBJECT grid.c stand_in.c)
add_library(rig_cuda MODULE cuda/libcuda.c cuda/graphs.c)
add_library(rig_nvrtc MODULE cuda/libnvrtc.c)
add_library(rig_metal MODULE metal/framework.c metal/objects.c)
add_library(rig_opencl MODULE opencl/vendor.c)
target_compile_definitions(rig_opencl PRIVATE RIG_SUBGROUPS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/opencl/subgroups.cl")
foreach(library rig_cuda rig_nvrtc rig_metal rig_opencl)
    target_link_libraries(${library} PRIVATE rig_common ${CMAKE_DL_LIBS})
endforeach()

# The library and the command again, with the real Metal driver calling the stand-in.
add_library(rig_metal_driver OBJECT ../../src/runtime/devices/metal.c)
target_compile_definitions(rig_metal_driver PRIVATE TN_METAL_LIBRARY="$<TARGET_FILE:rig_metal>")
add_library(tenon_with_metal SHARED $<FILTER:$<TARGET_OBJECTS:runtime_objects>,EXCLUDE,/devices/metal[.]c>
                                    $<TARGET_OBJECTS:compiler_objects> $<TARGET_OBJECTS:remote_objects>
                                    $<TARGET_OBJECTS:arena_objects>)
target_link_libraries(tenon_with_metal PRIVATE rig_metal_driver $<TARGET_PROPERTY:tenon,LINK_LIBRARIES>)
if(TARGET tenon_python) # the Python package looks for its extension beside the library that it is given
    add_custom_command(TARGET tenon_with_metal POST_BUILD
        COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:tenon_python> $<TARGET_FILE_NAME:tenon_python>)
endif()
add_executable(tenon-with-metal $<TARGET_OBJECTS:tenon_cli> $<TARGET_OBJECTS:parser_objects>)
target_link_libraries(tenon-with-metal PRIVATE rig_metal_driver $<TARGET_PROPERTY:tenon_cli,LINK_LIBRARIES>)

add_dependencies(tenon-with-metal tenon_cli)

add_custom_target(rigs DEPENDS rig_cuda rig_nvrtc rig_metal rig_opencl tenon_with_metal tenon-with-metal)
