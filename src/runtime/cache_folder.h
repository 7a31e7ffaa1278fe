/* The folder that holds both compiled artifacts and the programs that drivers have built. */
#ifndef TN_RUNTIME_CACHE_FOLDER_H
#define TN_RUNTIME_CACHE_FOLDER_H

#include "runtime/platform.h"

/* How the name of a built program ends. The rest of it is TN_PROGRAM_NAME_LENGTH hexadecimal digits. */
#define TN_PROGRAM_SUFFIX ".program"
enum { TN_PROGRAM_NAME_LENGTH = 16 };
/* How its name starts until it is whole. */
#define TN_UNFINISHED_PROGRAM ".tenon-unfinished-program-"

/* Finds the folder, and makes it if need be. False if it cannot be made, or is one in which another user could plant
 * code. */
bool tn_cache_folder(char path[TN_PLATFORM_PATH_BYTES]);

#endif
