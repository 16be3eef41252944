/* One thread's place in the packed bytes, and the move of a single run. */
#ifndef CONVERTOR_RUNS_H
#define CONVERTOR_RUNS_H

#include "lines.h"
#include "shuffles.h"

typedef struct {
    char *packed; /* the next packed byte */
    bool packing, cold, streaming, by_lines;
    int share, shares;
    /* A streaming pack collects short runs in `buffer`, and streams whole lines from there to
     * `target`. Then `packed` points into the buffer. Otherwise `target` is null. */
    char *buffer, *target;
    Shuffle shuffle;       /* the last that was planned, */
    const Node *shuffled; /* and for whose items */
    const Node *met;      /* the last node that might have had one */
} Walk;

/* Streams the buffer's whole lines, and keeps the rest. */
INLINE void flush(Walk *w)
{
    int64_t whole = (w->packed - w->buffer) & -LINE;
    char *target = w->target;
    for (int64_t i = 0; i < whole; i += LINE)
        stream_line(target + i, w->buffer + i);
    copy_fixed(w->buffer, w->buffer + whole, LINE);
    w->target += whole, w->packed -= whole;
}

/* Steps over bytes that have been moved. In the buffer they are at most BATCH_BYTES. */
INLINE void advance(Walk *w, int64_t nbytes)
{
    w->packed += nbytes;
    if (w->target && w->packed - w->buffer >= BATCH_BYTES / 2)
        flush(w);
}

/* `later` is the run to prefetch as this one nears its end. */
static void stream_run(Walk *w, char *user, int64_t length, const char *later)
{
    if (!w->packing) {
        prefetch_ends(later, length);
        int64_t head = to_next_line(user), whole = (length - head) & -LINE;
        copy_short(user, w->packed, head);
        stream_lines(user + head, w->packed + head, whole, w->packed + AHEAD_BYTES);
        copy_short(user + head + whole, w->packed + head + whole, length - head - whole);
        w->packed += length;
        return;
    }
    int64_t head = to_next_line(w->packed), whole = (length - head) & -LINE;
    copy_fixed(w->packed, user, LINE);
    w->packed += head;
    flush(w);
    int64_t early = greater(0, whole - AHEAD_BYTES);
    stream_lines(w->target, user + head, early, user + head + AHEAD_BYTES);
    stream_lines(w->target + early, user + head + early, whole - early, later);
    prefetch(later + whole - early), prefetch(later + lesser(length, AHEAD_BYTES) - 1);
    w->target += whole;
    copy_short(w->buffer, user + head + whole, length - head - whole);
    w->packed += length - head - whole;
}

INLINE bool streams(const Walk *w, int64_t length)
{
    return length >= STREAMED_RUN && (w->packing ? w->target != NULL : w->streaming);
}

INLINE void move_run(Walk *w, char *user, int64_t length, const char *later)
{
    if (streams(w, length)) {
        stream_run(w, user, length, later ? later : user);
    } else if (w->by_lines && later && length >= STREAMED_RUN && length <= LOOPED_RUN) {
        copy_lines(w->packing ? w->packed : user, w->packing ? user : w->packed, length, later);
        advance(w, length);
    } else {
        copy_bytes(w->packing ? w->packed : user, w->packing ? user : w->packed, length);
        advance(w, length);
    }
}

#endif
