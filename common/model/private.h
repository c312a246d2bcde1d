/* What the files of the fold share. */
#pragma once

#include "common/model/model.h"

/* These add to the model without judging. Ids must be valid, and ids and names free. */
struct model_job *state_add_job(struct model *model, const char *id, const char *project,
                                const char *name);
struct model_episode *state_add_episode(struct model *model, struct model_job *job, const char *id,
                                        const char *name, uint32_t attempt);
struct model_sandbox *state_add_sandbox(struct model *model, struct model_episode *episode,
                                        const char *id, const char *name);
void state_add_pin(struct model_job *job, const char *reference, const Dsec__V1__Image *image);
void state_add_step(struct model_episode *episode, uint64_t step, uint64_t arguments);
void state_add_recent(struct model *model, const char *id);
/* Finds or adds. */
struct model_request *state_request(struct model *model, int64_t offset);
/* NULL unless a sandbox of the job has an equal one. */
struct model_plan *state_find_plan(const struct model_job *job, const Dsec__V1__Plan *message);
/* Finds or adds. */
struct model_plan *state_plan(struct model_job *job, const Dsec__V1__Plan *message);

void state_set_options(struct model_job *job, const Dsec__V1__JobOptions *options);
void state_set_settling(struct model_sandbox *sandbox, bool settling);
/* A sandbox counts as live from state_enliven() to state_retire(). */
void state_enliven(struct model_sandbox *sandbox, struct model_plan *plan);
void state_replan(struct model_sandbox *sandbox, const Dsec__V1__Plan *message);
void state_retire(struct model *model, struct model_sandbox *sandbox);
/* Returns its size. */
size_t state_host_key(const char *name, uint64_t incarnation, char ret_key[MODEL_KEY_SIZE]);
void state_place(struct model *model, struct model_sandbox *sandbox, const char *node,
                 uint64_t incarnation, const char *address);
void state_unplace(struct model *model, struct model_sandbox *sandbox);
void state_remove_job(struct model *model, struct model_job *job);
void state_forget_requests(struct model *model, int64_t below);

/* Count a live sandbox in and out of its project's use, as it gets and leaves its node. */
void state_charge(struct model *model, struct model_sandbox *sandbox);
void state_discharge(struct model *model, struct model_sandbox *sandbox);
/* Moves a placed grader into its subject's share, and returns whether that could be done. */
bool state_ride(struct model *model, struct model_sandbox *grader);
/* False, and no change, if they make no sense. */
bool state_allow(struct model *model, Dsec__V1__ProjectAmounts *const *allowed, size_t count);

/* An event on its way through the fold, with those of its subjects that exist. */
struct fold {
    struct model *model;
    const Dsec__V1__Event *event;
    int64_t offset;
    struct model_job *job;
    struct model_episode *episode;
    struct model_sandbox *sandbox;
};

/* Whether quotas let the event's sandbox be placed. */
bool fold_is_allowed(const struct fold *fold, const Dsec__V1__SandboxPlaced *event);

/* These three return whether the event won. */
bool fold_allowance(struct model *model, const Dsec__V1__AllowanceSet *event);
bool fold_job_event(struct fold *fold);
bool fold_sandbox_event(struct fold *fold);

void fold_tell_job(const struct fold *fold, const struct model_job *job);
void fold_tell_episode(const struct fold *fold, const struct model_episode *episode);
void fold_tell_sandbox(const struct fold *fold, const struct model_sandbox *sandbox);
/* Makes this event the cause of the sandbox's next order. */
void fold_reorder(const struct fold *fold, struct model_sandbox *sandbox);
/* Does nothing to a sandbox that is condemned already. */
bool fold_condemn(const struct fold *fold, struct model_sandbox *sandbox,
                  const Dsec__V1__Ending *ending);
/* Does nothing to an episode that is not open. */
void fold_end_episode(const struct fold *fold, struct model_episode *episode,
                      Dsec__V1__EndReason reason);
/* Completes the end of the event's episode and job if their last sandbox is gone. */
void fold_finish(struct fold *fold);
