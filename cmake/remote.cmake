# remote_objects (the server, the relay and their client) and tenon-server. OpenSSL is found without pkg-config, which
# in a cross build would describe this machine's.
option(TENON_OPENSSL "Build servers and their clients, if OpenSSL is installed" ON)

add_library(remote_objects OBJECT ${remote_sources})
if(TENON_OPENSSL)
    find_path(OPENSSL_INCLUDE_DIR openssl/ssl.h)
    find_library(OPENSSL_SSL_LIBRARY ssl)
    find_library(OPENSSL_CRYPTO_LIBRARY crypto)
endif()
if(TENON_OPENSSL AND OPENSSL_INCLUDE_DIR AND OPENSSL_SSL_LIBRARY AND OPENSSL_CRYPTO_LIBRARY)
    set(openssl_libraries ${OPENSSL_SSL_LIBRARY} ${OPENSSL_CRYPTO_LIBRARY})
    set(openssl_names ssl crypto)
    set_property(SOURCE src/remote/tls.c APPEND PROPERTY COMPILE_DEFINITIONS TN_HAVE_OPENSSL)
    if(NOT OPENSSL_INCLUDE_DIR STREQUAL /usr/include)
        target_include_directories(remote_objects SYSTEM PRIVATE ${OPENSSL_INCLUDE_DIR})
    endif()
elseif(TENON_OPENSSL AND NOT TENON_COMPILER)
    message(WARNING "There is no OpenSSL for this target, so tenon-server will not start. On Debian or Ubuntu: apt "
                    "install libssl-dev, or for a board, dpkg --add-architecture arm64 (or armhf), apt update, and apt "
                    "install libssl-dev:arm64 (or libssl-dev:armhf)")
endif()

# tenon-server shares the command's argument parser, and the little of src/support that it needs.
set(parser_sources program.c terminal.c commands/serve.c arguments/options.c arguments/lists.c)
list(TRANSFORM parser_sources PREPEND ${PROJECT_SOURCE_DIR}/src/cli/)
set(arena_sources context.c list.c printable.c text.c)
list(TRANSFORM arena_sources PREPEND ${PROJECT_SOURCE_DIR}/src/support/)
list(REMOVE_ITEM cli_sources ${parser_sources} ${PROJECT_SOURCE_DIR}/src/cli/server_main.c)
list(REMOVE_ITEM compiler_sources ${arena_sources})
add_library(parser_objects OBJECT ${parser_sources})
add_library(arena_objects OBJECT ${arena_sources})

add_executable(tenon-server src/cli/server_main.c $<TARGET_OBJECTS:parser_objects> $<TARGET_OBJECTS:arena_objects>
               $<TARGET_OBJECTS:remote_objects>)
target_link_libraries(tenon-server PRIVATE tenon_runtime_static Threads::Threads m ${openssl_libraries})
