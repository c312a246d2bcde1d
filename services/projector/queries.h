/* The answers to dsec/v1/query.proto's questions. They block, on a worker. */
#pragma once

#include "common/postgres/postgres.h"
#include "common/token/token.h"
#include "dsec/v1/query.pb-c.h"
#include "services/projector/selection.h"

struct question {
    const ProtobufCMessage *request;
    const struct token_claims *claims;
    PGconn *database;
    bool stale;
};

/* The caller frees the reply with protobuf_free(). */
typedef int query_answer(const struct question *question, void **ret_reply, struct dsec_error *err);

query_answer query_list;    /* listing.c */
query_answer query_summary; /* summary.c */
query_answer query_sandbox;
query_answer query_steps;
query_answer query_verdict;
query_answer query_export;

/* Appends " FROM … WHERE …", within the token's job. The gate has checked the project. `given` may
 * be NULL. */
int query_add_filter(struct selection *selection, const struct question *question,
                     const char *view_name, const Dsec__V1__ViewFilter *given,
                     struct dsec_error *err);
/* NULL if the column holds no such message, which is a case for query_fail_damaged(). */
void *query_unpack(const ProtobufCMessageDescriptor *type, const PGresult *result, int row,
                   int column);
int query_fail_damaged(struct dsec_error *err);
/* What the client asked for, within 1 and `most`. */
int query_limit(uint32_t asked, int most);
/* How many rows of the result make a page. The statement has asked for one more than `limit`. */
int query_page_rows(const PGresult *result, int limit);
