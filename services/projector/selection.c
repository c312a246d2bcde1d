#include "services/projector/selection.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/model/catalog.h"

#define SUBJECT "project, job, job_id, episode, episode_id, sandbox, sandbox_id"
#define RESULT                                                                                     \
    "outcome, exit_code, signal, duration_us, cpu_us, stdout, stderr, stdout_bytes, "              \
    "stderr_bytes, truncated"
#define BY_SUBJECT                                                                                 \
    .project = "project", .job = "job", .job_id = "job_id", .episode = "episode",                  \
    .episode_id = "episode_id"
#define BY_CREATION .order = "created_ms, created_offset, id", .live = "ended_ms IS NULL"
#define IN_JOB_BY_OFFSET .order_in_job = "created_offset", .has_ordered_indexes = true
/* For people. The reaper has its own judgement of who is lost. */
#define NODE_IS_LIVE "seen_ms > extract(epoch FROM now()) * 1000 - 15000"
#define NODE_STATE "CASE WHEN " NODE_IS_LIVE " THEN 'live' ELSE 'silent' END AS state"
/* What a project's sandboxes hold counts against each project above it too. */
#define PROJECTS_WITH_USE                                                                          \
    "(WITH held AS MATERIALIZED (SELECT project, count(*) AS sandboxes, sum(cpu_millis) AS cpu, "  \
    "sum(memory_mb) AS memory, sum(devices) AS devices FROM sandboxes WHERE ended_ms IS NULL "     \
    "AND state <> 'waiting' AND NOT grader GROUP BY project) SELECT projects.*, "                  \
    "coalesce(sum(held.sandboxes), 0) AS sandboxes, coalesce(sum(cpu), 0) AS cpu_millis, "         \
    "coalesce(sum(memory), 0) AS memory_mb, coalesce(sum(devices), 0) AS devices "                 \
    "FROM projects LEFT JOIN held ON starts_with(held.project || '.', projects.project || '.') "   \
    "GROUP BY projects.project) projects"

static const struct view views[] = {
    {.name = "jobs",
     .listed = "*, EXISTS (SELECT FROM released_jobs WHERE released_jobs.id = jobs.id) AS released",
     BY_CREATION,
     .project = "project",
     .job = "name",
     .job_id = "id"},
    {.name = "episodes",
     .listed = "*",
     BY_CREATION,
     IN_JOB_BY_OFFSET,
     .project = "project",
     .job = "job",
     .job_id = "job_id",
     .episode = "name",
     .episode_id = "id"},
    {.name = "sandboxes",
     .listed = "id, project, job, job_id, episode, episode_id, name, state, node, address, image, "
               "image_digest, layers, backend, runtime, cpu_millis, memory_mb, disk_mb, parent_id, "
               "grader, reason, detail, agent_caused, created_offset, created_ms, started_ms, "
               "ended_ms, cpu_us, peak_memory_bytes, disk_bytes, running_ms, paused_ms, steps, "
               "metadata, network, pause_at_ttl, stay_paused, expires_ms",
     BY_CREATION,
     IN_JOB_BY_OFFSET,
     BY_SUBJECT,
     .finds_episode_by_id = true,
     .sandbox = "name",
     .sandbox_id = "id"},
    {.name = "steps",
     .listed = SUBJECT ", sequence, key, kind, summary, time_ms, " RESULT ", error",
     .order = "sandbox_id, sequence",
     .has_ordered_indexes = true,
     BY_SUBJECT,
     .finds_episode_by_id = true,
     .sandbox = "sandbox",
     .sandbox_id = "sandbox_id"},
    {.name = "verdicts",
     .listed = SUBJECT ", subject_id, time_ms, event_offset, " RESULT
                       ", files, violations, layer_digests",
     .order = "time_ms, event_offset, sandbox_id",
     BY_SUBJECT,
     .sandbox = "sandbox",
     .sandbox_id = "sandbox_id"},
    {.name = "violations",
     .listed = "*",
     .order = "time_ms, event_offset, sandbox_id",
     BY_SUBJECT,
     .sandbox = "sandbox",
     .sandbox_id = "sandbox_id"},
    {.name = "images", .listed = "*", .reach = REACH_IMAGES, .order = "name, version, project"},
    {.name = "projects",
     .listed = "*",
     .from = PROJECTS_WITH_USE,
     .reach = REACH_TREE,
     .order = "project"},
    {.name = "grants", .listed = "*", .reach = REACH_GRANTS, .order = "created_ms, id"},
    {.name = "nodes",
     .listed = "*, cpu_millis / 1000.0::float8 AS cpus, " NODE_STATE,
     .for_tenants = "name, address, backends, runtimes, labels, cordoned, overflow, " NODE_STATE,
     .order = "name",
     .live = NODE_IS_LIVE},
};

int view_find(const char *name, const struct view **ret_view, struct dsec_error *err)
{
    SCOPED_BUFFER names = {0};
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        *ret_view = &views[i];
        if (text_equal(views[i].name, name))
            return 0;
        buffer_format(&names, "%s%s", i > 0 ? ", " : "", views[i].name);
    }
    return dsec_fail(err, DSEC_INVALID, 0, "there is no view '%.64s': the views are %s", name,
                     (const char *)names.data);
}

static bool names_job(const Dsec__V1__ViewFilter *filter)
{
    return filter && (*filter->job || *filter->job_id);
}

const char *view_order(const struct view *view, const Dsec__V1__ViewFilter *filter)
{
    return view->order_in_job && names_job(filter) ? view->order_in_job : view->order;
}

bool view_is_read_in_order(const struct view *view, const Dsec__V1__ViewFilter *filter)
{
    return view->has_ordered_indexes &&
           !(filter && (*filter->episode || *filter->episode_id || *filter->sandbox_id));
}

void selection_add_equal(struct selection *selection, const char *column, const char *value)
{
    if (column && *value)
        buffer_format(&selection->statement, " AND %s = $%d", column,
                      postgres_add_text(&selection->values, value));
}

static void add_reach(struct selection *selection, enum reach reach, const char *project,
                      const struct token_claims *claims)
{
    struct buffer *statement = &selection->statement;
    if (reach == REACH_IMAGES)
        buffer_format(
            statement,
            " AND (project = $%1$d OR NOT hidden AND NOT starts_with(name, '" CATALOG_PRIVATE_PREFIX
            "') AND (project = '" PROJECT_SHARED "' OR starts_with($%1$d, project || '.')))",
            postgres_add_text(&selection->values, project));
    if (reach != REACH_TREE && reach != REACH_GRANTS)
        return;
    if (*claims->job)
        selection_add_equal(selection, "project", claims->project);
    else if (*claims->project)
        buffer_format(statement, " AND starts_with(project || '.', $%d || '.')",
                      postgres_add_text(&selection->values, claims->project));
    if (reach != REACH_GRANTS)
        return;
    buffer_format(statement, " AND expires_ms > extract(epoch FROM now()) * 1000");
    if (claims->role != TOKEN_ROLE_OPERATOR && !(claims->rights & RIGHT_ADMIN))
        buffer_format(statement, " AND chain ? $%d",
                      postgres_add_text(&selection->values, claims->grant));
}

/* Appends an expression for the id of the filter's job. */
static void add_job_id(struct selection *selection, const Dsec__V1__ViewFilter *filter)
{
    if (*filter->job_id) {
        buffer_format(&selection->statement, "$%d",
                      postgres_add_text(&selection->values, filter->job_id));
        return;
    }
    int project = postgres_add_text(&selection->values, filter->project);
    buffer_format(&selection->statement,
                  "(SELECT id FROM jobs WHERE project = $%d AND name = $%d ORDER BY "
                  "created_offset DESC LIMIT 1)",
                  project, postgres_add_text(&selection->values, filter->job));
}

/* Where there is a narrower index, this keeps Postgres from the job's. It takes a job that its
 * statistics have not seen for a small one, and would read all of it. */
static void add_job(struct selection *selection, const struct view *view,
                    const Dsec__V1__ViewFilter *filter)
{
    bool by_episode = view->finds_episode_by_id && *filter->episode;
    bool by_key = *filter->episode_id || (view->sandbox_id && *filter->sandbox_id);
    if (by_episode)
        buffer_format(&selection->statement,
                      " AND episode_id = ANY (ARRAY(SELECT id FROM episodes WHERE name = $%d AND "
                      "job_id = ",
                      postgres_add_text(&selection->values, filter->episode));
    else
        buffer_format(&selection->statement, " AND %s%s = ", view->job_id,
                      by_key && view->has_ordered_indexes ? " || ''" : "");
    add_job_id(selection, filter);
    if (by_episode)
        buffer_format(&selection->statement, "))");
}

void selection_add_filter(struct selection *selection, const struct view *view,
                          const Dsec__V1__ViewFilter *filter, const struct token_claims *claims)
{
    buffer_format(&selection->statement, " FROM %s WHERE %s", view->from ?: view->name,
                  filter->live_only && view->live ? view->live : "true");
    add_reach(selection, view->reach, filter->project, claims);
    selection_add_equal(selection, view->project, filter->project);
    selection_add_equal(selection, view->job, claims->job);
    selection_add_equal(selection, view->job, filter->job);
    selection_add_equal(selection, view->episode, filter->episode);
    selection_add_equal(selection, view->episode_id, filter->episode_id);
    selection_add_equal(selection, view->sandbox, filter->sandbox);
    selection_add_equal(selection, view->sandbox_id, filter->sandbox_id);
    if (view->job_id && names_job(filter))
        add_job(selection, view, filter);
}

int selection_run(const struct selection *selection, PGconn *database, PGresult **ret_result,
                  struct dsec_error *err)
{
    /* A swap locks `cursors` first. Naming it first too keeps a query of two tables from a
     * deadlock. */
    SCOPED_MEMORY char *statement = text_format("WITH gate AS (SELECT FROM cursors) %s",
                                                (const char *)selection->statement.data);
    int result = postgres_query(database, statement, &selection->values, ret_result, err);
    /* A missing table is not a missing row: the projector is about to make it again. */
    if (result == DSEC_NOT_FOUND)
        err->code = DSEC_UNAVAILABLE;
    return result < 0 ? dsec_error_code(err) : 0;
}

void selection_clear(struct selection *selection)
{
    buffer_clear(&selection->statement);
}
