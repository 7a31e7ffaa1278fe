# The toolchain file of the presets: GNU's cross compiler for TENON_TRIPLE, unless CMAKE_C_COMPILER names another.
set(CMAKE_SYSTEM_NAME Linux)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR "${TENON_TRIPLE}")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES TENON_TRIPLE CMAKE_C_COMPILER)

find_program(CMAKE_C_COMPILER ${TENON_TRIPLE}-gcc)
if(NOT CMAKE_C_COMPILER)
    message(FATAL_ERROR "There is no ${TENON_TRIPLE}-gcc. On Debian or Ubuntu: apt install gcc-${TENON_TRIPLE}")
endif()
