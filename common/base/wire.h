/* Shortcuts for the messages that the control plane reads and writes by the million. protobuf-c
 * passes over each message several times, and that was a seventh of a creation's CPU time.
 *
 * They take only small and plain messages: known fields in ascending order, and no lists of
 * numbers. For those they give exactly what protobuf-c gives. They decline all others, valid or
 * not, and protobuf.c then asks the library. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Memory that is still free. `at` is aligned for a pointer if a message is to be read into it. */
struct wire_room {
    uint8_t *at, *end;
};

/* Each moves `room->at` past what it has used, also when it declines with NULL or false. */
void *wire_read(struct wire_room *room, const ProtobufCMessageDescriptor *type, const uint8_t *data,
                size_t size);
bool wire_write(struct wire_room *room, const ProtobufCMessage *message);
