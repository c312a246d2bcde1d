#include "common/follower/snapshot.h"

#include "common/base/text.h"
#include "common/model/snapshot.h"

enum { PIECE_WEIGHT_MAX = 2048 }; /* About 250 KiB. */

struct load {
    struct model_loading loading;
    char mark[DIGEST_TEXT_BYTES];
    _Atomic uint64_t *pieces;
};

static int load_piece(void *context, const PGresult *row, struct dsec_error *err)
{
    struct load *load = context;
    const char *state = PQgetvalue(row, 0, 1);
    size_t size = (size_t)PQgetlength(row, 0, 1);
    char digest[DIGEST_TEXT_BYTES];
    digest_of(state, size, digest);
    if (!text_equal(digest, PQgetvalue(row, 0, 2)) || !digest_is_valid(PQgetvalue(row, 0, 0)))
        return dsec_fail(err, DSEC_INVALID, 0, "the snapshot is damaged");
    (void)text_put(load->mark, sizeof load->mark, "%s", PQgetvalue(row, 0, 0));
    if (load->pieces)
        ++*load->pieces;
    return model_load_piece(&load->loading, state, size, err);
}

static void load_clear(struct load *load)
{
    model_loading_clear(&load->loading);
}

int snapshot_load(PGconn *database, int32_t partition, _Atomic uint64_t *pieces,
                  struct model **ret_model, char ret_mark[DIGEST_TEXT_BYTES],
                  struct dsec_error *err)
{
    __attribute__((cleanup(load_clear))) struct load load = {.pieces = pieces};
    struct postgres_values values = {0};
    postgres_add_number(&values, partition);
    if (postgres_each_row(database,
                          "SELECT mark, state, digest FROM snapshots WHERE partition = $1 "
                          "ORDER BY piece",
                          &values, load_piece, &load, err) < 0)
        return dsec_wrap(err, "load the snapshot of partition %d", partition);
    const struct model *model = load.loading.model;
    if (!model)
        return dsec_fail(err, DSEC_NOT_FOUND, 0, "partition %d has no snapshot", partition);
    if (model->partition != partition || model->next_offset < 1)
        return dsec_fail(err, DSEC_INVALID, 0, "the snapshot of partition %d is of another",
                         partition);
    if (model_load_finish(&load.loading, ret_model, err) < 0)
        return dsec_wrap(err, "load the snapshot of partition %d", partition);
    (void)text_put(ret_mark, DIGEST_TEXT_BYTES, "%s", load.mark);
    return 0;
}

int snapshot_store(PGconn *database, const struct model *model, const char *mark,
                   struct dsec_error *err)
{
    if (postgres_script(database, err, "DELETE FROM snapshots WHERE partition = %d",
                        model->partition) < 0)
        return dsec_error_code(err);
    struct model_saving saving = {.model = model, .weight_max = PIECE_WEIGHT_MAX};
    for (size_t size = 0;;) {
        SCOPED_MEMORY uint8_t *state = model_save_piece(&saving, &size);
        if (!state)
            return 0;
        char digest[DIGEST_TEXT_BYTES];
        digest_of(state, size, digest);
        struct postgres_values values = {0};
        postgres_add_number(&values, model->partition);
        postgres_add_number(&values, model->next_offset);
        postgres_add_text(&values, mark);
        postgres_add_text(&values, digest);
        postgres_add_bytes(&values, state, size);
        postgres_add_number(&values, saving.pieces - 1);
        if (postgres_query(database, "INSERT INTO snapshots VALUES ($1, $2, $3, $4, $5, $6)",
                           &values, NULL, err) < 0)
            return dsec_error_code(err);
    }
}
