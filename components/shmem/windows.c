/* Named file mappings, backed by the paging file. Windows removes one with its last handle, so none
 * is ever left behind, and none can be persistent. The creator's default access list keeps other
 * users out. */
#include "opal/util/os.h"
#include "opal/util/os_windows.h"

#include <opal/shmem_component.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Local\ is the logon session's namespace, which needs no privilege. */
#define NAME_PREFIX "Local\\opal-"
enum { NAME_DIGITS = 32 };

static size_t page_size(void) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return system.dwPageSize;
}

static opal_status refuse_persistent(void) {
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                     "Windows has no persistent segments; create one with no name, and keep it "
                     "attached for as long as it is needed");
}

/* Takes ownership of the handle. It stays open until detach, because the name exists only while a
 * handle is open. */
static opal_status map(opal_mapping *mapping, HANDLE handle) {
    DWORD access = mapping->read_only ? FILE_MAP_READ : FILE_MAP_WRITE;
    void *address = MapViewOfFile(handle, access, 0, 0, 0);
    MEMORY_BASIC_INFORMATION region;
    if (!address || !VirtualQuery(address, &region, sizeof region)) {
        opal_status status = opal__windows_fail("cannot map %s", mapping->place);
        if (address)
            UnmapViewOfFile(address);
        CloseHandle(handle);
        return status;
    }
    mapping->address = address;
    /* Pages that a foreign creator only reserved would fault. */
    mapping->length = region.State == MEM_COMMIT ? region.RegionSize : 0;
    mapping->scratch[0] = (uintptr_t)handle;
    return OPAL_OK;
}

static opal_status create(opal_mapping *mapping) {
    if (mapping->name)
        return refuse_persistent();
    uint64_t random[2];
    opal_status status = opal__os_random(random, sizeof random);
    if (status)
        return status;
    snprintf(mapping->place, sizeof mapping->place, NAME_PREFIX "%016" PRIx64 "%016" PRIx64,
             random[0], random[1]);

    /* SEC_COMMIT charges every page to the system now, so that no later access can fail. */
    uint64_t length = mapping->length;
    SetLastError(ERROR_SUCCESS);
    HANDLE handle = CreateFileMappingA(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE | SEC_COMMIT,
                                       (DWORD)(length >> 32), (DWORD)length, mapping->place);
    if (handle && GetLastError() == ERROR_ALREADY_EXISTS) {
        CloseHandle(handle);
        return OPAL_FAIL(OPAL_ERR_EXISTS, "%s exists already", mapping->place);
    }
    status = handle ? map(mapping, handle) : opal__windows_fail("cannot create %s", mapping->place);
    if (status == OPAL_ERR_NO_MEMORY || status == OPAL_ERR_NO_SPACE)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "%s; memory and the paging file have no room for %" PRIu64
                         " bytes, so enlarge the paging file or ask for less",
                         opal_last_error(), length);
    return status;
}

static bool is_our_name(const char *place) {
    size_t skipped = strlen(NAME_PREFIX);
    return strncmp(place, NAME_PREFIX, skipped) == 0 && strlen(place) == skipped + NAME_DIGITS &&
           strspn(place + skipped, "0123456789abcdef") == NAME_DIGITS;
}

static opal_status attach(opal_mapping *mapping) {
    if (mapping->name)
        return refuse_persistent();
    if (!is_our_name(mapping->place))
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "'%s' is not the name of a segment", mapping->place);
    HANDLE handle = OpenFileMappingA(mapping->read_only ? FILE_MAP_READ : FILE_MAP_WRITE, FALSE,
                                     mapping->place);
    return handle ? map(mapping, handle) : opal__windows_fail("cannot open %s", mapping->place);
}

static void detach(opal_mapping *mapping) {
    UnmapViewOfFile(mapping->address);
    CloseHandle((HANDLE)(uintptr_t)mapping->scratch[0]);
}

static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    (void)priority;
    opal_mapping trial = {.component = self, .fd = -1, .length = page_size()};
    if (create(&trial) != OPAL_OK)
        return OPAL_DECLINED;
    detach(&trial);
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const opal_shmem_ops ops = {
        .page_size = page_size, .create = create, .attach = attach, .detach = detach};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(shmem, windows, OPAL_SHMEM_ABI, OPAL_LIBRARY_VERSION, 45,
               OPAL_THREAD_SAFE | OPAL_CHECKPOINT_READY, "Named file mappings of Windows",
               OPAL_NO_PARAMS, .query = query, .init = init);
