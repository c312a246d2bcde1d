/* Builds the SELECT statements for clients' queries. A client's text is only ever a value. */
#pragma once

#include "common/base/buffer.h"
#include "common/postgres/postgres.h"
#include "common/token/token.h"
#include "dsec/v1/query.pb-c.h"

/* Whose rows a view shows. */
enum reach {
    REACH_PROJECT, /* Those of the filter's project. */
    REACH_IMAGES,  /* Also those that the project inherits. */
    REACH_TREE,    /* Those of all projects that the token covers. */
    REACH_GRANTS,  /* Likewise for an admin, and for others those that came from their own. */
};

/* From `project` on, each is an expression over the table, or NULL where the filter doesn't apply.
 */
struct view {
    const char *name;
    const char *listed;      /* The columns of a listing. */
    const char *for_tenants; /* Those that others than operators get. NULL for the same. */
    const char *from;        /* NULL for the table of this name. */
    enum reach reach;
    const char *order;        /* Unique, and among the listed ones. */
    const char *order_in_job; /* Likewise, among one job's rows. NULL for the same. */
    bool has_ordered_indexes; /* For both orders. */
    bool finds_episode_by_id; /* It has no index of episodes' names. */
    const char *project, *job, *job_id, *episode, *episode_id, *sandbox, *sandbox_id;
    const char *live; /* A condition. */
};

/* Start with zeros. Borrows the texts that it is given. */
struct selection {
    struct buffer statement;
    struct postgres_values values;
};

int view_find(const char *name, const struct view **ret_view, struct dsec_error *err);
/* The order of a listing with this filter. */
const char *view_order(const struct view *view, const Dsec__V1__ViewFilter *filter);
/* Whether an index in that order is the best way to each page. */
bool view_is_read_in_order(const struct view *view, const Dsec__V1__ViewFilter *filter);

/* Appends " FROM … WHERE …". */
void selection_add_filter(struct selection *selection, const struct view *view,
                          const Dsec__V1__ViewFilter *filter, const struct token_claims *claims);
/* Appends " AND column = value", unless the column is NULL or the value empty. */
void selection_add_equal(struct selection *selection, const char *column, const char *value);
/* A statement that begins with a comma adds to a WITH clause. */
int selection_run(const struct selection *selection, PGconn *database, PGresult **ret_result,
                  struct dsec_error *err);
void selection_clear(struct selection *selection);

#define SCOPED_SELECTION __attribute__((cleanup(selection_clear))) struct selection
