#include "services/projector/cursors.h"

#include "common/base/memory.h"

int cursors_read(PGconn *database, struct cursors *cursors, struct dsec_error *err)
{
    cursors_clear(cursors);
    int status =
        postgres_query(database, "SELECT topic, partition, next_offset FROM cursors ORDER BY 1, 2",
                       NULL, &cursors->result, err);
    if (status < 0)
        return status == DSEC_NOT_FOUND ? 0 : status;
    int count = PQntuples(cursors->result);
    cursors->positions = memory_new((size_t)count + 1, sizeof *cursors->positions);
    for (int i = 0; i < count; i++)
        cursors->positions[cursors->count++] = (struct bus_position){
            PQgetvalue(cursors->result, i, 0), (int32_t)postgres_number(cursors->result, i, 1),
            postgres_number(cursors->result, i, 2)};
    return 0;
}

void cursors_clear(struct cursors *cursors)
{
    PQclear(cursors->result);
    free(cursors->positions);
    *cursors = (struct cursors){0};
}

uint64_t cursors_lag(const struct cursors *cursors, const struct cursors *ends)
{
    uint64_t lag = 0;
    for (size_t i = 0; i < ends->count; i++) {
        int64_t reached = i < cursors->count ? cursors->positions[i].offset : 0;
        if (reached < ends->positions[i].offset)
            lag += (uint64_t)(ends->positions[i].offset - reached);
    }
    return lag;
}

int cursors_hurry(PGconn *database, const char *schema, struct dsec_error *err)
{
    return postgres_script(database, err, "NOTIFY \"%s\"", schema);
}

int cursors_listen(PGconn *database, const char *schema, struct dsec_error *err)
{
    return postgres_script(database, err, "LISTEN \"%s\"", schema);
}

bool cursors_are_awaited(PGconn *database)
{
    bool awaited = false;
    for (PGnotify *request = NULL; (request = PQnotifies(database)); PQfreemem(request))
        awaited = true;
    return awaited;
}
