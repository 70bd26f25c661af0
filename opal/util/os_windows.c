/* Paths and variables are text in the process's code page, as libltdl and the C library take them.
 */
#include "opal/util/os_windows.h"

#include "opal/util/hash.h"
#include "opal/util/os.h"
#include "opal/util/text.h"

#include <fcntl.h>
#include <io.h>
#include <math.h>
#include <ntsecapi.h>
#include <stdlib.h>

static opal_status status_of(DWORD error) {
    switch (error) {
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
        return OPAL_ERR_NO_MEMORY;
    case ERROR_COMMITMENT_LIMIT:
    case ERROR_DISK_FULL:
        return OPAL_ERR_NO_SPACE;
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
        return OPAL_ERR_NOT_FOUND;
    case ERROR_ALREADY_EXISTS:
        return OPAL_ERR_EXISTS;
    case ERROR_ACCESS_DENIED:
        return OPAL_ERR_PERMISSION;
    default:
        return OPAL_ERR_SYSTEM;
    }
}

opal_status opal__windows_fail(const char *format, ...) {
    DWORD error = GetLastError();
    char what[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(what, format);

    char why[256];
    DWORD length = FormatMessageA(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS |
                                      FORMAT_MESSAGE_MAX_WIDTH_MASK,
                                  NULL, error, 0, why, sizeof why, NULL);
    while (length > 0 && strchr(". \r\n", why[length - 1]))
        length--;
    return OPAL_FAIL(status_of(error), "%s: %.*s (error %lu)", what, (int)length, why, error);
}

const char *opal__os_error_text(int error, char *buffer, size_t size) {
    return strerror_s(buffer, size, error) == 0 ? buffer : "unknown error";
}

opal_status opal__os_random(void *bytes, size_t size) {
    return RtlGenRandom(bytes, (ULONG)size) ? OPAL_OK
                                            : opal__windows_fail("cannot get random bytes");
}

long opal__os_process_id(void) {
    return (long)GetCurrentProcessId();
}

bool opal__os_machine_id(uint64_t *id) {
    char name[256];
    DWORD length = sizeof name;
    bool named = GetComputerNameExA(ComputerNamePhysicalDnsFullyQualified, name, &length);
    *id = opal__hash64(name, named ? length : 0);
    return true;
}

long opal__os_preemptions(void) {
    return -1;
}

int opal__os_cpus(void) {
    return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

double opal__os_cpu_quota(void) {
    return INFINITY;
}

bool opal__os_privileged(void) {
    return false; /* Windows has no set-user-ID programs */
}

int opal__os_copy_across(long process, uint64_t there, void *here, size_t size, bool to_there) {
    (void)process, (void)there, (void)here, (void)size, (void)to_there;
    return ENOSYS;
}

bool opal__os_has_ended(long process) {
    (void)process;
    return false;
}

int opal__os_open_across(long process, int fd, bool writable) {
    (void)process, (void)fd, (void)writable;
    return -1;
}

char **opal__os_environment(void) {
    static char *none[] = {NULL};
    /* In a program that starts at wmain(), the first getenv() is what makes this table. */
    (void)getenv("PATH");
    return _environ ? _environ : none;
}

const char *opal__os_home(opal__arena *arena) {
    const char *home = getenv("USERPROFILE");
    return home && *home ? opal__arena_copy(arena, home) : NULL;
}

bool opal__os_is_slash(char c) {
    return c == '/' || c == '\\';
}

const char *opal__os_folder_of(opal__arena *arena, const void *address) {
    HMODULE module;
    if (!GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS |
                                GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
                            address, &module))
        return NULL;
    char file[OPAL_LINE_MAX];
    DWORD length = GetModuleFileNameA(module, file, sizeof file);
    if (length == 0 || length == sizeof file)
        return NULL;

    /* In some code pages the second byte of a character can equal a backslash. */
    const char *end = file;
    for (char *at = file; *at; at += IsDBCSLeadByte((BYTE)*at) && at[1] ? 2 : 1) {
        if (opal__os_is_slash(*at)) {
            *at = '/';
            end = at;
        }
    }
    return opal__arena_slice(arena, file, (size_t)(end - file));
}

static opal_status measure(HANDLE file, const char *path, uint64_t *size) {
    LARGE_INTEGER length = {.QuadPart = 0};
    if (_stricmp(path, "NUL") != 0) {
        if (GetFileType(file) != FILE_TYPE_DISK)
            return OPAL_FAIL(OPAL_ERR_ARGUMENT, "it is a device or pipe, not a regular file");
        if (!GetFileSizeEx(file, &length))
            return opal__windows_fail("it cannot be opened");
    }
    *size = (uint64_t)length.QuadPart;
    return OPAL_OK;
}

opal_status opal__os_open_file(const char *path, int *fd, uint64_t *size) {
    DWORD attributes = GetFileAttributesA(path);
    if (attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "it is a directory, not a regular file");
    HANDLE file =
        CreateFileA(path, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                    NULL, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return opal__windows_fail("it cannot be opened");

    opal_status status = measure(file, path, size);
    if (status == OPAL_OK) {
        *fd = _open_osfhandle((intptr_t)file, _O_RDONLY | _O_NOINHERIT);
        if (*fd >= 0)
            return OPAL_OK;
        status = OPAL_FAIL_ERRNO("it cannot be opened");
    }
    CloseHandle(file);
    return status;
}

uint64_t opal__os_file_stamp(const char *path) {
    WIN32_FILE_ATTRIBUTE_DATA file;
    if (!GetFileAttributesExA(path, GetFileExInfoStandard, &file))
        return 0;
    FILETIME written = file.ftLastWriteTime;
    return opal__hash_mix(opal__hash_mix(1, file.nFileSizeLow),
                          (uint64_t)written.dwHighDateTime << 32 | written.dwLowDateTime);
}

bool opal__os_read_at(int fd, void *buffer, size_t size, uint64_t offset) {
    HANDLE file = (HANDLE)_get_osfhandle(fd);
    for (size_t done = 0; done < size;) {
        uint64_t at = offset + done;
        OVERLAPPED place = {.Offset = (DWORD)at, .OffsetHigh = (DWORD)(at >> 32)};
        DWORD wanted = size - done < MAXLONG ? (DWORD)(size - done) : MAXLONG;
        DWORD got = 0;
        if (!ReadFile(file, (char *)buffer + done, wanted, &got, &place) || got == 0)
            return false;
        done += got;
    }
    return true;
}

opal_status opal__os_from_utf16(opal__arena *arena, const char **text, size_t *length) {
    /* A unit takes at most three bytes of UTF-8. The mark is converted too, and then skipped. */
    size_t count = *length / 2, room = 3 * count, mark = 3;
    WCHAR *units = opal__arena_alloc(arena, count * sizeof *units);
    char *bytes = opal__arena_alloc(arena, room + 1);
    if (!units || !bytes)
        return OPAL_FAIL_MEMORY();
    memcpy(units, *text, count * sizeof *units);
    bool swapped = units[0] == 0xfffe;
    for (size_t i = 0; swapped && i < count; i++)
        units[i] = __builtin_bswap16(units[i]);

    int made = WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units, (int)count, bytes,
                                   (int)room, NULL, NULL);
    if (made == 0 || *length % 2)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "its UTF-16 is damaged; save it as UTF-8");
    *text = bytes + mark;
    *length = (size_t)made - mark;
    return OPAL_OK;
}

/* Windows identifies a DLL by its full path however it is spelt, so the stamp cannot help. */
void opal__os_library_name(const char *path, uint64_t stamp, char *name, size_t size) {
    (void)stamp;
    snprintf(name, size, "%s", path);
}

void opal__os_pin_signal_handlers(void) {}

opal_status opal__os_bind_library(const char *path, void **library) {
    /* This flag finds a plugin's own DLLs beside it, and needs a full path with backslashes. */
    char full[OPAL_LINE_MAX];
    DWORD length = GetFullPathNameA(path, sizeof full, full, NULL);
    if (length == 0 || length >= sizeof full)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "its path is not valid");

    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* or a failure opens a dialog box */
    *library = LoadLibraryExA(full, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
    if (!*library)
        opal__windows_fail("it, or a DLL or function that it needs, cannot be loaded");
    SetThreadErrorMode(mode, NULL);
    return *library ? OPAL_OK : OPAL_ERR_DAMAGED;
}

void opal__os_release_library(void *library) {
    FreeLibrary(library);
}

void opal__os_last_flush(FILE *stream) {
    fflush(stream);
}

void opal__os_after_fork(void (*run)(void)) {
    (void)run;
}
