#include "common/base/digest.h"

#include <openssl/evp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

/* With EVP_sha256(), each digest would look it up again, which takes longer than a short text. */
static const EVP_MD *sha256(void)
{
    static EVP_MD *_Atomic found;
    EVP_MD *known = atomic_load(&found), *fresh = known ? NULL : EVP_MD_fetch(NULL, "SHA256", NULL);
    if (fresh && atomic_compare_exchange_strong(&found, &known, fresh))
        return fresh;
    EVP_MD_free(fresh);
    return known;
}

struct digest *digest_begin(void)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || !EVP_DigestInit_ex(context, sha256(), NULL))
        abort();
    return (struct digest *)context;
}

void digest_add(struct digest *digest, const void *data, size_t size)
{
    if (!EVP_DigestUpdate((EVP_MD_CTX *)digest, data, size))
        abort();
}

void digest_end(struct digest *digest, char ret_text[DIGEST_TEXT_BYTES])
{
    unsigned char raw[DIGEST_RAW_BYTES];
    if (!EVP_DigestFinal_ex((EVP_MD_CTX *)digest, raw, NULL))
        abort();
    EVP_MD_CTX_free((EVP_MD_CTX *)digest);
    memcpy(ret_text, DIGEST_PREFIX, sizeof DIGEST_PREFIX);
    text_hex(raw, sizeof raw, ret_text + DIGEST_PREFIX_BYTES);
}

void digest_of(const void *data, size_t size, char ret_text[DIGEST_TEXT_BYTES])
{
    struct digest *digest = digest_begin();
    digest_add(digest, data, size);
    digest_end(digest, ret_text);
}

bool digest_is_valid(const char *text)
{
    const size_t count = (size_t)2 * DIGEST_RAW_BYTES;
    const char *digits = text_after(text, DIGEST_PREFIX);
    return digits && strspn(digits, "0123456789abcdef") == count && digits[count] == '\0';
}
