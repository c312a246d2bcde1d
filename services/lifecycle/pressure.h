/* Measures the node's memory for `core.room`, and pauses idle sandboxes while it is short. */
#pragma once

#include "services/lifecycle/node.h"

/* Takes the first reading. Sets `node->pressure`, even if it fails. */
int pressure_open(struct node *node, struct dsec_error *err);
/* Before the sandboxes. */
void pressure_close(struct node *node);
/* Fails, with the figures, while the node is short of memory. */
int pressure_check(const struct node *node, struct dsec_error *err);
/* The status borrows until the loop goes on. */
void pressure_describe(struct node *node, Dsec__V1__NodeStatus *status);
