# find_package(tenon) gives tenon::tenon, tenon::tenon_static, tenon::runtime and tenon::runtime_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tenon-targets.cmake)
