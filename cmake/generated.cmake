# The files that the build writes for the compiler library.
set(generated ${PROJECT_BINARY_DIR}/generated)

# Sets a variable to a file's text, as it goes between the quotes of a C string.
function(tenon_read_as_string path variable)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(REGEX REPLACE "([\\\"])" "\\\\\\1" text "${text}")
    string(REPLACE "\n" "\\n\"\n    \"" text "${text}")
    set(${variable} "${text}" PARENT_SCOPE)
endfunction()

# generated/firmware_text.h holds the sources that go into every firmware project.
file(GLOB firmware_files CONFIGURE_DEPENDS src/boards/firmware/*.[ch])
foreach(path IN LISTS firmware_files)
    get_filename_component(name ${path} NAME)
    tenon_read_as_string(${path} text)
    string(APPEND firmware_rows "{\"${name}\",\n    \"${text}\"},\n")
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/firmware_text.h.in ${generated}/firmware_text.h @ONLY)

# generated/abi_text.h holds the text of abi.h, which starts every source that Tenon generates.
tenon_read_as_string(${PROJECT_SOURCE_DIR}/src/runtime/abi.h abi_text)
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
