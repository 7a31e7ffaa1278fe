# Each fuzz_*.c is a libFuzzer program. They are built with clang, and fuzzer-no-link in TENON_SANITIZE.
add_library(fuzz_support OBJECT EXCLUDE_FROM_ALL fuzz.c mutate.c mutate_protobuf.c)
target_compile_options(fuzz_support PRIVATE -fno-sanitize=fuzzer-no-link) # its own branches are of no interest

# Tracing comparisons finds the magic numbers of a format. Past the parsers, it only halves the speed.
file(GLOB_RECURSE past_parsers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
list(FILTER past_parsers INCLUDE REGEX "/src/(support|ir|ops|passes|lower|codegen|targets)/")
set_property(SOURCE ${past_parsers} DIRECTORY ${PROJECT_SOURCE_DIR} APPEND PROPERTY COMPILE_OPTIONS
                                                                                    -fno-sanitize-coverage=trace-cmp)

file(GLOB fuzzer_sources CONFIGURE_DEPENDS fuzz_*.c)
add_custom_target(fuzzers)
foreach(source IN LISTS fuzzer_sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} EXCLUDE_FROM_ALL ${source})
    target_link_libraries(${name} PRIVATE fuzz_support tenon_static m)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
endforeach()

add_library(fuzz_models OBJECT EXCLUDE_FROM_ALL models.c)
foreach(format onnx tflite tensorflow mxnet pytorch te)
    target_link_libraries(fuzz_${format} PRIVATE fuzz_models)
endforeach()

file(GLOB reader_sources CONFIGURE_DEPENDS ../../src/cli/files/*.c)
add_library(fuzz_readers OBJECT EXCLUDE_FROM_ALL ${reader_sources} ../../src/cli/terminal.c)
target_compile_definitions(fuzz_readers PRIVATE $<TARGET_PROPERTY:tenon_cli,COMPILE_DEFINITIONS>)
target_link_libraries(fuzz_readers PUBLIC $<TARGET_PROPERTY:tenon_cli,LINK_LIBRARIES>)
target_link_libraries(fuzz_npy PRIVATE fuzz_readers)
target_link_libraries(fuzz_inputs PRIVATE fuzz_readers)

target_sources(fuzz_remote PRIVATE ../unit/toy_models.c)
target_include_directories(fuzz_uart PRIVATE ../rigs/zephyr) # for the agent's config.h
