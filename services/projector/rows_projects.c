/* The rows of `projects` and `grants`. */
#include "common/base/text.h"
#include "services/projector/rows.h"

static void add_project(struct batch *batch, const struct projects *projects,
                        const struct project *project)
{
    struct row *row = batch_row(batch, TABLE_PROJECTS, "%s", project->name);
    char parent[PROJECT_NAME_SIZE];
    text_put(parent, sizeof parent, "%s", project->name);
    row_name(row, "project", project->name);
    row_name(row, "parent", project_to_parent(parent) ? parent : "");
    char *inherited[QUOTA_KINDS];
    size_t count = 0;
    for (enum quota_kind kind = QUOTA_SANDBOXES; kind < QUOTA_KINDS; kind++) {
        uint64_t limit = projects_limit(projects, project->name, kind);
        char column[ROW_COLUMN_NAME_SIZE];
        text_put(column, sizeof column, "max_%s", quota_kind_name(kind));
        if (limit != QUOTA_UNLIMITED)
            row_count(row, column, limit);
        if (limit != project->quota[kind])
            inherited[count++] = (char *)quota_kind_name(kind);
    }
    row_names(row, "inherited", inherited, count);
    row_number(row, "created_ms", project->created_ms);
}

static void add_grant(struct batch *batch, const struct grant *grant)
{
    struct row *row = batch_row(batch, TABLE_GRANTS, "%s", grant->id);
    row_name(row, "id", grant->id);
    row_name(row, "principal", grant->principal);
    row_name(row, "project", grant->project);
    row_name(row, "job", grant->job);
    char text[RIGHTS_TEXT_SIZE];
    json_t *rights = json_array();
    for (char *rest = rights_format(grant->rights, ',', text); rest;)
        list_add(rights, strsep(&rest, ","), ROW_NAME_BYTES_MAX);
    row_list(row, "rights", rights);
    row_name(row, "made_by", grant->maker ? grant->maker->id : "");
    json_t *chain = json_array();
    for (const struct grant *link = grant; link; link = link->maker)
        list_add(chain, link->id, ROW_NAME_BYTES_MAX);
    row_list(row, "chain", chain);
    row_number(row, "created_ms", grant->created_ms);
    row_number(row, "expires_ms", grant->expires_ms);
}

void rows_of_projects(struct batch *batch, const struct catalog *catalog)
{
    const struct projects *projects = catalog_projects(catalog);
    batch_reset(batch, TABLE_PROJECTS);
    batch_reset(batch, TABLE_GRANTS);
    for (const struct project *project = projects->all; project; project = project->hh.next)
        if (!project->removed)
            add_project(batch, projects, project);
    for (const struct grant *grant = catalog_grants(catalog)->all; grant; grant = grant->hh.next)
        add_grant(batch, grant);
}
