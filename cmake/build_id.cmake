# Run as a script. Hashes the files named in LIST, and writes the hash to OUTPUT as C.
file(READ ${LIST} files)
foreach(path IN LISTS files)
    file(SHA256 ${path} hash)
    string(APPEND hashes ${hash})
endforeach()
string(SHA256 id "${hashes}")
file(WRITE ${OUTPUT} "#include \"compiler/build_id.h\"\nconst char tn_build_id[] = \"${id}\";\n")
