# Compiles a model for a GPU, and links it and the runtime in to two programs:
#     cmake -S examples/linked -B build/linked -DCMAKE_PREFIX_PATH=PREFIX -DMODEL=model.onnx -DMODEL_TARGET=cuda
#     cmake --build build/linked
cmake_minimum_required(VERSION 3.18)
project(tenon_linked_examples C CXX)
set(MODEL "" CACHE FILEPATH "The model file")
set(MODEL_TARGET opencl CACHE STRING "What to compile it for")
if(NOT MODEL)
    message(FATAL_ERROR "Name a model file, as in -DMODEL=model.onnx")
endif()

find_package(tenon 0.1 REQUIRED)
find_program(TENON_COMMAND tenon REQUIRED)

add_custom_command(
    OUTPUT model.a model.h
    COMMAND ${TENON_COMMAND} compile ${MODEL} --target ${MODEL_TARGET} -o model.a
    DEPENDS ${MODEL}
    VERBATIM)
add_custom_target(compile_model DEPENDS model.a model.h)

foreach(source linked.c device_tensors.cc)
    get_filename_component(program ${source} NAME_WE)
    add_executable(${program} ${source})
    add_dependencies(${program} compile_model)
    target_include_directories(${program} PRIVATE ${PROJECT_BINARY_DIR})
    target_link_libraries(${program} PRIVATE ${PROJECT_BINARY_DIR}/model.a tenon::runtime_static m)
endforeach()
