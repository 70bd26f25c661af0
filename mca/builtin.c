#include <opal.h>
const char *opal_library_version(void) {
    return OPAL_LIBRARY_VERSION;
}
