#include "common/model/stored.h"

#include <stdlib.h>

#include "common/base/digest.h"
#include "common/base/text.h"

uint64_t stored_key(const char *digest)
{
    const char *digits = text_after(digest, DIGEST_PREFIX) ?: digest;
    uint64_t key = 0;
    for (size_t i = 0; i < 2 * sizeof(key) && digits[i]; i++)
        key = key << 4 | ((digits[i] + (digits[i] > '9' ? 9U : 0U)) & 15U);
    return key;
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

void stored_sort(Dsec__V1__StoredLayers *stored)
{
    if (stored->n_keys > 0)
        qsort(stored->keys, stored->n_keys, sizeof(uint64_t), compare);
}

bool stored_has(const Dsec__V1__StoredLayers *stored, const char *digest)
{
    return stored_has_key(stored, stored_key(digest));
}

bool stored_has_key(const Dsec__V1__StoredLayers *stored, uint64_t key)
{
    return stored && stored->n_keys > 0 &&
           bsearch(&key, stored->keys, stored->n_keys, sizeof(key), compare);
}

void stored_cache_init(struct stored_cache *cache)
{
    dsec__v1__stored_layers__init(&cache->message);
    cache->message.keys = cache->keys;
}

void stored_cache_add(struct stored_cache *cache, const char *digest)
{
    uint64_t key = stored_key(digest);
    if (cache->message.n_keys == STORED_CACHED_MAX || stored_has_key(&cache->message, key))
        return;
    size_t at = cache->message.n_keys++;
    for (; at > 0 && cache->keys[at - 1] > key; at--)
        cache->keys[at] = cache->keys[at - 1];
    cache->keys[at] = key;
}
