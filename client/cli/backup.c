/* `slotgate backup`: fetches a snapshot of the ledger in parts, and writes it as the caller. The
 * file gets its name only once it is whole and on disk. */
#include "client/cli/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/text.h"

/* The first answer comes once the daemon has copied the whole ledger. */
enum { TIMEOUT_MS = 60 * 60 * 1000 };

struct download {
    const char *name;
    FILE *stream;
    uint64_t snapshot, size, written;
    int write_error;
};

static int take_value(void *context, const slotgate_value *value)
{
    struct download *download = context;
    const char *name = value->name ? value->name : "";
    if (!strcmp(name, "snapshot")) {
        download->snapshot = (uint64_t)value->integer;
    } else if (!strcmp(name, "size")) {
        download->size = (uint64_t)value->integer;
    } else if (!strcmp(name, "data")) {
        if (fwrite(value->text.data, value->text.size, 1, download->stream) != 1)
            download->write_error = errno;
        download->written += value->text.size;
    }
    return download->write_error;
}

static int fetch_part(slotgate_admin *admin, struct download *download)
{
    json_auto_t *snapshot = json_sprintf("%" PRIu64, download->snapshot);
    json_auto_t *offset = json_sprintf("%" PRIu64, download->written);
    slotgate_argument arguments[] = {{"snapshot", slotgate_string(json_string_value(snapshot))},
                                     {"offset", slotgate_string(json_string_value(offset))}};
    return slotgate_admin_call(admin, "backup", arguments, 2, take_value, download);
}

static enum exit_status cannot_write(const struct download *download, int cause)
{
    return text_complain("cannot write %s: %s", download->name, strerror(cause));
}

static enum exit_status fetch(const char *socket_path, struct download *download)
{
    slotgate_admin *admin;
    int result = slotgate_admin_open(socket_path, TIMEOUT_MS, &admin);
    while (result == 0 && (!download->snapshot || download->written < download->size))
        result = fetch_part(admin, download);
    slotgate_admin_close(admin);
    if (download->write_error)
        return cannot_write(download, download->write_error);
    return result ? text_complain("%s", slotgate_last_error()) : EXIT_DONE;
}

/* A folder that may be written but not read cannot be synced, and the backup is still good. */
static void sync_folder_of(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

static bool publish(FILE *stream, const char *draft, const char *path)
{
    if (fflush(stream) != 0 || fsync(fileno(stream)) != 0 || rename(draft, path) != 0)
        return false;
    sync_folder_of(path);
    return true;
}

/* mkstemp gives the mode 0600, whatever the umask. */
static enum exit_status fetch_to_file(const char *socket_path, struct download *download)
{
    struct stat existing;
    char draft[PATH_MAX + sizeof ".partial-XXXXXX"];
    if (lstat(download->name, &existing) == 0)
        return text_complain("%s exists, and a backup replaces nothing; name a new file",
                             download->name);
    snprintf(draft, sizeof draft, "%.*s.partial-XXXXXX", PATH_MAX, download->name);
    int file = mkstemp(draft);
    if (file < 0)
        return cannot_write(download, errno);
    download->stream = fdopen(file, "w");
    enum exit_status status =
        download->stream ? fetch(socket_path, download) : cannot_write(download, errno);
    if (status == EXIT_DONE && !publish(download->stream, draft, download->name))
        status = cannot_write(download, errno);
    if (status != EXIT_DONE)
        unlink(draft);
    if (download->stream)
        fclose(download->stream);
    return status;
}

static enum exit_status fetch_to_output(const struct invocation *invocation)
{
    if (invocation->json || isatty(STDOUT_FILENO))
        return text_complain("backup - writes a database: send it to a file or a pipe, and leave "
                             "out --json");
    return fetch(invocation->socket_path,
                 &(struct download){.name = "the output", .stream = stdout});
}

enum exit_status backup_run(struct invocation *invocation)
{
    struct download download = {.name = invocation_find(invocation, "file")->value.data};
    if (!*download.name)
        return text_complain("backup needs a file's name, or - for the standard output");
    if (!strcmp(download.name, "-"))
        return fetch_to_output(invocation);
    enum exit_status status = fetch_to_file(invocation->socket_path, &download);
    if (status == EXIT_DONE && invocation->json)
        printf("{\"bytes\": %" PRIu64 "}\n", download.size);
    else if (status == EXIT_DONE)
        printf("Backed up the ledger: %.1f MiB\n", (double)download.size / (1 << 20));
    return status;
}
