/* A model in pieces, so that saving and loading a large one take little memory beside it.
 * model_save() and model_load() are the case of one piece. */
#pragma once

#include "common/base/buffer.h"
#include "common/model/model.h"

enum { MODEL_SNAPSHOT_VERSION = 1 };

/* Its jobs, episodes and sandboxes. The size and the cost of a snapshot follow this. */
size_t model_weight(const struct model *model);

/* Start with the first two. The model must not change before the last piece. */
struct model_saving {
    const struct model *model;
    size_t weight_max; /* A piece ends with the episode that reaches this. Not 0. */
    uint32_t pieces;
    const struct model_job *job;
    const struct model_episode *episode;
};

/* The next piece, which the caller frees. NULL after the last. */
uint8_t *model_save_piece(struct model_saving *saving, size_t *ret_size);

/* Start with zeros. After a failure, only clear it. */
struct model_loading {
    struct model *model;
    uint32_t pieces;
    bool complete;
    struct buffer riders;
};

/* Both are DSEC_INVALID for pieces that are damaged, missing, mixed or of a newer version. */
int model_load_piece(struct model_loading *loading, const void *data, size_t size,
                     struct dsec_error *err);
int model_load_finish(struct model_loading *loading, struct model **ret_model,
                      struct dsec_error *err);
void model_loading_clear(struct model_loading *loading);

#define SCOPED_LOADING __attribute__((cleanup(model_loading_clear))) struct model_loading
