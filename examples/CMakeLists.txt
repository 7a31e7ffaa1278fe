# Builds the examples against an installed Tenon:
#     cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.18)
project(tenon_examples C)
option(STATIC "Link Tenon statically" OFF)
if(STATIC)
    set(variant _static)
endif()

find_package(tenon 0.1 REQUIRED)

add_executable(run_model run_model.c)
target_link_libraries(run_model PRIVATE tenon::runtime${variant})

add_executable(compile_model compile_model.c)
target_link_libraries(compile_model PRIVATE tenon::tenon${variant})
