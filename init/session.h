/* One run of a lasting shell: how it is handed a command, tells its status, and is interrupted.
 *
 * The shell is interactive, since only such a shell survives a syntax error or SIGINT. It reads
 * lines of ours on stdin. A command is a file in memory that it sources, so no text of the user's
 * can leave it waiting for more, and it writes the status to a pipe of its own. */
#pragma once

#include "init/process.h"

struct session {
    struct process *process;
    bool idle;     /* It has answered all that it was sent. */
    int exit_code; /* Of the last command. */

    int script_fd, input_fd;
    struct watch status;
    struct queue status_text;
    bool bash;
    uint64_t sequence;
    uint64_t mark;
    unsigned interrupts;
    unsigned deferrals;
    struct timer timer;
    void (*changed)(void *owner);
    void *owner;
};

/* `changed` is called when the session may have become idle or ended. It may free the session. */
int session_new(struct init *init, const Dsec__V1__ShellOpen *options, void (*changed)(void *),
                void *owner, struct session **ret, struct dsec_error *err);
/* If the shell still runs, kills it and its jobs. Accepts NULL. */
void session_free(struct session *session);

/* The session must be idle. */
int session_send(struct session *session, const Dsec__V1__ShellRun *run, struct dsec_error *err);
/* Kills the command's processes and brings the shell back to idle; failing that, ends it. */
void session_interrupt(struct session *session);
