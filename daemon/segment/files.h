/* The segment's files: itself, its lock and its policy in /dev/shm, and the signpost by the socket.
 */
#pragma once

#include "daemon/segment/state.h"

bool files_name(struct segment *segment, const struct segment_settings *settings, GError **error);
/* Takes the lock. Then adopts the segment and maps its policy, or makes a file with no name yet. */
bool files_open(struct segment *segment, GError **error);
/* Backs the segment with memory up to this size, so that no worker can meet SIGBUS. */
bool files_back(struct segment *segment, uint64_t bytes, uint64_t bytes_to_leave, GError **error);
/* A copy of the policy in a new file with no name yet, mapped for writing. */
struct policy *files_write_policy(struct segment *segment, const struct policy *policy, int *file,
                                  GError **error);
/* Replaces the policy's file in one step. */
bool files_install_policy(struct segment *segment, int file, GError **error);
/* Gives a new segment its name, and writes the signpost. */
bool files_announce(struct segment *segment, GError **error);
/* A path that opens the descriptor's file anew. Free it. */
char *files_path_of(int file);

/* For a move: the new segment has a name of its own until the two exchange names. */
bool files_open_next(struct segment *next, GError **error);
bool files_name_next(struct segment *next, GError **error);
bool files_promote_next(const struct segment *segment, GError **error);
/* Removes a copy that was not finished, or the segment that has been left. */
void files_remove_next(struct segment *segment);
