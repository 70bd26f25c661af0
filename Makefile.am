ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(srcdir)/opal/include -I$(srcdir) -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -fno-plt -ffunction-sections -fdata-sections \
	-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wundef -Wvla -Wwrite-strings $(WERROR)

# The lists that the files in mk/ add to.
bin_PROGRAMS =
helper_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
component_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
TESTS =
LONG_TESTS =
EXTRA_PROGRAMS =
FUZZERS =
CLEANFILES =
EXTRA_DIST = LICENSE autogen.sh libopal.map docs examples

# ---- The library ----

lib_LTLIBRARIES = libopal.la
include_HEADERS = opal/include/opal.h
opalincludedir = $(includedir)/opal
opalinclude_HEADERS =
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = opal.pc

libopal_la_SOURCES = mca/builtin.c opal/util/status.c
libopal_la_CPPFLAGS = $(AM_CPPFLAGS) -DOPAL_BUILDING $(DIRECTORIES)
libopal_la_LIBADD = libutil.la $(LTDL_LIBS)
libopal_la_LDFLAGS = -version-info 0:0:0 -no-undefined -Wl,--gc-sections \
	-Wl,--version-script=$(srcdir)/libopal.map -Wl,-Bsymbolic-functions
EXTRA_libopal_la_DEPENDENCIES = libopal.map

DIRECTORIES = -DOPAL_DIR_PREFIX='"$(prefix)"' -DOPAL_DIR_BIN='"$(bindir)"' \
	-DOPAL_DIR_LIB='"$(libdir)"' -DOPAL_DIR_LIBEXEC='"$(libexecdir)"' \
	-DOPAL_DIR_INCLUDE='"$(includedir)"' -DOPAL_DIR_DATA='"$(datadir)"' \
	-DOPAL_DIR_SYSCONF='"$(sysconfdir)"'

# ---- How components and tools link ----

componentdir = $(libdir)/opal
helperdir = $(libexecdir)/opal

# A path from one installed directory to another, for a run-time path that starts at $ORIGIN.
relative = $(shell realpath --canonicalize-missing --no-symlinks --relative-to='$(1)' '$(2)')

# libopal goes straight to the linker. Given libopal.la, Libtool would add an absolute run-time
# path, and link each component again while installing, which races under `make -j install`.
LINK_OPAL = -Wl,--push-state,--no-as-needed,.libs/libopal.so,--pop-state
$(component_LTLIBRARIES) $(bin_PROGRAMS) $(helper_PROGRAMS): libopal.la

LINK_COMPONENT = -module -avoid-version -shared -no-undefined -Wl,--gc-sections -Wl,-z,defs \
	$(LINK_OPAL) -Wl,-rpath,'$$ORIGIN/..'
LINK_TOOL = -Wl,--gc-sections $(LINK_OPAL) -Wl,-rpath,'$$ORIGIN/$(call relative,$(bindir),$(libdir))'
LINK_HELPER = -Wl,--gc-sections $(LINK_OPAL) \
	-Wl,-rpath,'$$ORIGIN/$(call relative,$(helperdir),$(libdir))'

# ---- Tests ----

# Tests run against an installation in stage/, which is a moved one at that.
STAGE = $(abs_builddir)/stage
stage: all
	$(AM_V_GEN)$(MAKE) $(AM_MAKEFLAGS) -s install DESTDIR='$(STAGE)' >stage.log 2>&1 || \
		{ cat stage.log; exit 1; }
clean-local:
	rm -rf stage stage.log

TEST_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS) -Wno-conversion -Wno-pedantic -Wno-format-extra-args
LINK_TEST = -no-install $(LINK_OPAL) -Wl,-rpath,'$(STAGE)$(libdir)'
TEST_LIBS = libtest.la libutil.la $(CHECK_LIBS)
check_LTLIBRARIES += libtest.la
libtest_la_SOURCES = test/support.c test/support.h
libtest_la_CFLAGS = $(TEST_CFLAGS)
$(check_PROGRAMS) $(noinst_PROGRAMS): libopal.la

TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash
AM_TESTS_ENVIRONMENT = export PREFIX='$(STAGE)$(prefix)' SOURCE='$(abs_srcdir)' \
	BUILD='$(abs_builddir)' CC='$(CC)';
$(TEST_LOGS): stage
EXTRA_DIST += test/support.sh test/run test/summary tools/install-packages

# Builds all that the tests need, and runs none.
programs: stage $(check_LTLIBRARIES) $(check_PROGRAMS)

# Soak runs, fuzzing, huge messages and timed checks.
check-long:
	OPAL_TEST_LONG=1 $(MAKE) $(AM_MAKEFLAGS) check TESTS='$(LONG_TESTS)'

# The fuzzers need a tree configured with clang and -fsanitize=fuzzer-no-link.
LINK_FUZZER = $(LINK_TEST) -XCClinker -fsanitize=fuzzer
EXTRA_PROGRAMS += $(FUZZERS)
$(FUZZERS): libopal.la

.PHONY: stage programs check-long

include mk/base.am
include mk/shmem.am
include mk/heap.am
include mk/transport.am
include mk/transport_tests.am
include mk/tcp.am
include mk/ucx.am
include mk/device.am
include mk/reent.am
include mk/job.am
include mk/info.am
include mk/base_tests.am
include mk/release.am
