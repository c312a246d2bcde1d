/* Tells another's silence from our own deafness, on one partition of heartbeats.
 *
 * The reaper writes probes there. When it reads one back, it has read all that was written before
 * the probe was sent. Time counts only between probes that came back without a gap. */
#pragma once

#include <stdint.h>

enum {
    SILENCE_PROBE_MS = 1000,
    SILENCE_GAP_MS = 3000,
};

/* Zeroed, it has heard nothing. */
struct silence {
    int64_t since_ms; /* When the present run of probes began to come back. */
    int64_t heard_ms; /* When the latest of them was sent. */
    int64_t read_ms;  /* And when it came back. */
};

void silence_probe_read(struct silence *silence, int64_t sent_ms, int64_t now_ms);
/* For how long someone who was last heard at `last_ms` is known to have been silent. */
int64_t silence_length_ms(const struct silence *silence, int64_t last_ms);
