/* Turns records into rows. Does no I/O, and reads no clock: the same log gives the same rows,
 * wherever the batches end. The four functions return false for a record that is garbage. */
#pragma once

#include "common/model/catalog.h"
#include "common/model/model.h"
#include "services/projector/batch.h"

/* Also folds the record into `model`. */
bool rows_of_event(struct batch *batch, struct model *model, const void *data, size_t size,
                   int64_t offset);
/* Also folds the record into `catalog`, and sets `*catalog_changed` if it counted. */
bool rows_of_catalog_event(struct batch *batch, struct catalog *catalog, const void *data,
                           size_t size, int64_t offset, bool *catalog_changed);
bool rows_of_step(struct batch *batch, const void *data, size_t size);
bool rows_of_heartbeat(struct batch *batch, const void *data, size_t size);

/* These replace their tables. */
void rows_of_images(struct batch *batch, const struct catalog *catalog);
void rows_of_projects(struct batch *batch, const struct catalog *catalog); /* And of grants. */

/* Columns that several tables have. */
void row_subject(struct row *row, const Dsec__V1__Subject *subject);
void row_result(struct row *row, const Dsec__V1__Result *result);
