# `cmake --install`: the command, the libraries and headers, a CMake package and pkg-config files. The tree can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tenon)

set_target_properties(tenon_runtime PROPERTIES EXPORT_NAME runtime)
set_target_properties(tenon_runtime_static PROPERTIES EXPORT_NAME runtime_static)
install(TARGETS tenon tenon_static tenon_runtime tenon_runtime_static EXPORT tenon
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS tenon_cli)
install(DIRECTORY include/tenon TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)

install(EXPORT tenon NAMESPACE tenon:: FILE tenon-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tenon-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tenon-config.cmake ${PROJECT_BINARY_DIR}/tenon-config-version.cmake DESTINATION ${package_folder})

function(tenon_pkg_config name library description)
    file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    list(TRANSFORM ARGN PREPEND -l OUTPUT_VARIABLE private_libraries)
    list(JOIN private_libraries " " private_libraries)
    configure_file(cmake/tenon.pc.in ${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
tenon_pkg_config(tenon tenon "Compiles deep-learning models and runs them" m ${CMAKE_DL_LIBS} ${CJSON_LIBRARIES})
tenon_pkg_config(tenon-runtime tenon_runtime "Runs deep-learning models that Tenon has compiled" ${CMAKE_DL_LIBS})
