/* Copies the ledger's pages within one read transaction. */
#include "daemon/ledger/snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/ledger/database.h"

enum {
    PAGES_A_STEP = 256,
    MIB = 1 << 20,
    SPARE_BYTES = 64 * MIB, /* for the writer, whose log grows while the copy is made */
};

static bool check_room(struct database *ledger, int file, GError **error)
{
    struct statvfs room = {0};
    uint64_t needed = (uint64_t)database_number(ledger, "PRAGMA page_count", NULL) *
                          (uint64_t)database_number(ledger, "PRAGMA page_size", NULL) +
                      SPARE_BYTES;
    fstatvfs(file, &room);
    uint64_t free_bytes = (uint64_t)room.f_bavail * room.f_frsize;
    if (!room.f_blocks || needed <= free_bytes)
        return true;
    g_set_error(error, LEDGER_ERROR, 0,
                "a backup needs %.1f MiB free in state_dir for a moment, and there are %.1f MiB",
                (double)needed / MIB, (double)free_bytes / MIB);
    return false;
}

static bool copy_pages(struct database *ledger, struct database *copy, const atomic_bool *stopping,
                       GError **error)
{
    sqlite3_backup *backup =
        sqlite3_backup_init(database_handle(copy), "main", database_handle(ledger), "main");
    int result = backup ? SQLITE_OK : sqlite3_errcode(database_handle(copy));
    while (result == SQLITE_OK && !*stopping)
        result = sqlite3_backup_step(backup, PAGES_A_STEP);
    sqlite3_backup_finish(backup);
    if (result != SQLITE_DONE)
        g_set_error(error, LEDGER_ERROR, 0, "cannot copy the ledger: %s",
                    result == SQLITE_OK ? "the daemon is stopping" : sqlite3_errstr(result));
    return result == SQLITE_DONE;
}

/* With no transaction held across its steps, SQLite would start over at each of the writer's
 * commits. The transaction begins at its first read, in check_room. */
static bool fill(const char *ledger_path, struct database *copy, int file,
                 const atomic_bool *stopping, GError **error)
{
    struct database *ledger = database_open(ledger_path, SQLITE_OPEN_READONLY, error);
    if (!ledger)
        return false;
    database_begin_reading(ledger);
    bool filled = check_room(ledger, file, error) && copy_pages(ledger, copy, stopping, error) &&
                  database_end(ledger, error);
    database_close(ledger);
    return filled;
}

/* SQLite opens files only by name. The name goes at once, so that a crash leaves no copy behind. */
int snapshot_take(const char *ledger_path, const atomic_bool *stopping, GError **error)
{
    g_autofree char *path = g_strconcat(ledger_path, "-snapshot", NULL);
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0) {
        g_set_error(error, LEDGER_ERROR, 0, "cannot create %s: %s", path, g_strerror(errno));
        return -1;
    }
    struct database *copy = database_open(path, SQLITE_OPEN_READWRITE, error);
    if (copy)
        database_script(copy, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
    unlink(path);
    bool filled = copy && fill(ledger_path, copy, file, stopping, error);
    database_close(copy);
    if (filled)
        return file;
    close(file);
    return -1;
}
