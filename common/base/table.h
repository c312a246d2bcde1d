/* uthash for the files that add to large tables. Its chains may grow to 10 items, and where each is
 * a cache miss, a lookup that fails costs several times what it does with shorter ones. */
#pragma once

#include <uthash.h>

#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U
