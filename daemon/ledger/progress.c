/* Compares the ledger's last numbers with the segment's. The segment's are stored after a commit,
 * so a kill leaves them behind the ledger's and never ahead. */
#include "daemon/ledger/progress.h"

#include <inttypes.h>

struct ledger_progress progress_read(struct database *database)
{
    return (struct ledger_progress){
        items_last_number(database),
        database_number(database, "SELECT max(number) FROM audit", NULL)};
}

int64_t progress_numbered_through(struct database *database)
{
    int64_t last = items_last_number(database);
    int64_t reserved =
        database_number(database, "SELECT value FROM facts WHERE name = 'numbered_through'", NULL);
    return MAX(last, reserved);
}

bool progress_check(struct database *database, struct segment *segment, GError **error)
{
    struct ledger_progress seen = segment_progress(segment);
    database_begin_reading(database);
    struct ledger_progress held = progress_read(database);
    if (!database_end(database, error))
        return false;
    if (held.item >= seen.item && held.change >= seen.change)
        return true;
    /* Only the segment knows this number, and it may be about to go. */
    database_begin_writing(database);
    database_change(database,
                    "UPDATE facts SET value = ?1 WHERE name = 'numbered_through' AND value < ?1",
                    WITH(INTEGER(seen.item)));
    if (database_end(database, error))
        g_set_error(error, LEDGER_ERROR, 0,
                    "the ledger is behind the segment, as after a restore: it ends at item %" PRId64
                    " and admin change %" PRId64 ", where %" PRId64 " and %" PRId64
                    " were booked. Put the newer ledger back or, to go on from this one, stop the "
                    "workers and remove the segment's files from /dev/shm",
                    held.item, held.change, seen.item, seen.change);
    return false;
}
