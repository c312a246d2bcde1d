/* Which layers a node's cache or an overflow node's store has, in the short form of its heartbeats.
 * No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "dsec/v1/heartbeats.pb-c.h"

enum { STORED_LAYERS_MAX = 65536, STORED_CACHED_MAX = 256 };

/* The message points to the keys, so don't move it. */
struct stored_cache {
    Dsec__V1__StoredLayers message;
    uint64_t keys[STORED_CACHED_MAX];
};

/* Makes it empty. */
void stored_cache_init(struct stored_cache *cache);
/* Keeps it sorted. Does nothing if it is full, or has the layer. */
void stored_cache_add(struct stored_cache *cache, const char *digest);

/* Of a digest, with or without its prefix. */
uint64_t stored_key(const char *digest);
void stored_sort(Dsec__V1__StoredLayers *stored);
/* `stored` is sorted, or NULL. */
bool stored_has(const Dsec__V1__StoredLayers *stored, const char *digest);
bool stored_has_key(const Dsec__V1__StoredLayers *stored, uint64_t key);
