# The two files that the build writes for the compiler library.
set(generated ${PROJECT_BINARY_DIR}/generated)

# generated/abi_text.h holds the text of abi.h, which starts every source that Tenon generates.
set(abi_header ${PROJECT_SOURCE_DIR}/src/runtime/abi.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi_header})
file(READ ${abi_header} abi_text)
string(REGEX REPLACE "([\\\"])" "\\\\\\1" abi_text "${abi_text}")
string(REPLACE "\n" "\\n\"\n    \"" abi_text "${abi_text}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/abi_text.h.in ${generated}/abi_text.h @ONLY)

# generated/build_id.c defines tn_build_id (see src/compiler/build_id.h).
file(GLOB_RECURSE hashed_files CONFIGURE_DEPENDS src/*.c src/*.h src/*.inc src/*.def include/*.h)
file(GLOB_RECURSE cli_files src/cli/*)
list(REMOVE_ITEM hashed_files ${cli_files})
file(GENERATE OUTPUT ${generated}/hashed_files.txt CONTENT "${hashed_files}")
set(build_id_source ${generated}/build_id.c)
add_custom_command(
    OUTPUT ${build_id_source}
    COMMAND ${CMAKE_COMMAND} -DLIST=${generated}/hashed_files.txt -DOUTPUT=${build_id_source}
            -P ${CMAKE_CURRENT_LIST_DIR}/build_id.cmake
    DEPENDS ${hashed_files} ${generated}/hashed_files.txt ${CMAKE_CURRENT_LIST_DIR}/build_id.cmake
    VERBATIM)
