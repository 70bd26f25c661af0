ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(srcdir)/opal/include -I$(srcdir) -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -fno-plt -ffunction-sections -fdata-sections \
	-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
	-Wformat=2 -Wundef -Wvla -Wwrite-strings $(WERROR)
# Pairing neighbouring stores into vectors costs a small message more instructions than it saves.
AM_CFLAGS += -fno-tree-slp-vectorize

# The lists that the files in mk/ add to.
bin_PROGRAMS =
helper_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
component_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
dist_man_MANS =
TESTS =
C_TESTS =
SHELL_TESTS =
LONG_TESTS =
UNTHREADED_TESTS =
EXTRA_PROGRAMS =
FUZZERS =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md LICENSE autogen.sh libopal.map libltdl examples

# A path from one installed directory to another, so that an installation can be moved.
relative = $(shell realpath --canonicalize-missing --no-symlinks --relative-to='$(1)' '$(2)')
comma = ,

# ---- The library ----

include_HEADERS = opal/include/opal.h
opalincludedir = $(includedir)/opal
opalinclude_HEADERS =

libopal_la_SOURCES = mca/builtin.c opal/util/linux.h opal/util/status.c opal/util/status.h
libopal_la_CPPFLAGS = $(AM_CPPFLAGS) -DOPAL_BUILDING $(DIRECTORIES) \
	-D'OPAL_BUILT_IN(X)=$(foreach name,$(BUILT_IN),X($(subst _,$(comma),$(name))))'
libopal_la_LIBADD = libutil.la $(LTDL_LIBS) $(BUILT_IN_PARTS)
libopal_la_DEPENDENCIES = $(filter %.la %.lo,$(libopal_la_LIBADD)) libopal.map
libopal_la_LDFLAGS = -no-undefined -Wl,--gc-sections
$(libopal_la_OBJECTS): config.status

DIRECTORIES = -DOPAL_DIR_PREFIX='"$(prefix)"' -DOPAL_DIR_BIN='"$(bindir)"' \
	-DOPAL_DIR_LIB='"$(libdir)"' -DOPAL_DIR_LIBEXEC='"$(libexecdir)"' \
	-DOPAL_DIR_INCLUDE='"$(includedir)"' -DOPAL_DIR_DATA='"$(datadir)"' \
	-DOPAL_DIR_SYSCONF='"$(sysconfdir)"'

# A built-in component gives the library the very objects and libraries that its plugin would have.
parts_of = $(foreach name,$(BUILT_IN),$(mca_$(name)_la_$(1)))
BUILT_IN_LIBS = $(filter-out %.la,$(call parts_of,LIBADD))
BUILT_IN_PARTS = $(sort $(call parts_of,OBJECTS) \
	$(filter-out libutil.la,$(filter %.la,$(call parts_of,LIBADD)))) $(BUILT_IN_LIBS)
PRIVATE_LIBS = $(LTDL_LIBS) $(BUILT_IN_LIBS) $(LIBS) -pthread

if EMBEDDED
noinst_LTLIBRARIES += libopal.la
AM_CPPFLAGS += -DOPAL_EMBEDDED
else
lib_LTLIBRARIES = libopal.la
libopal_la_LDFLAGS += -version-info $(LIBRARY_VERSION)
if !WINDOWS
libopal_la_LDFLAGS += -Wl,--version-script=$(srcdir)/libopal.map -Wl,-Bsymbolic-functions
endif
endif

if !DLOPEN
AM_CPPFLAGS += -DOPAL_NO_DLOPEN
endif

if INCLUDED_LTDL
# Or a DLL would export its functions.
LTDL_HIDDEN = -DLT_SCOPE=extern
libopal_la_CPPFLAGS += -isystem $(srcdir)/libltdl $(LTDL_HIDDEN)
libopal_la_LIBADD += ltdl/libltdlc.la
# Its objects stay out of libltdl/, which goes into the tarball as it is.
ltdl/libltdlc.la:
	$(AM_V_GEN)$(MKDIR_P) ltdl && cd ltdl && \
		'$(abs_srcdir)/libltdl/configure' --quiet --build=$(build) --host=$(host_alias) \
			--disable-ltdl-install --disable-static CC='$(CC)' CFLAGS='$(CFLAGS)' \
			CPPFLAGS=$(LTDL_HIDDEN) && \
		$(MAKE) -s ACLOCAL=: AUTOCONF=: AUTOHEADER=: AUTOMAKE=:
endif

# ---- How components and tools link ----

componentdir = $(libdir)/opal
helperdir = $(libexecdir)/opal

# libopal goes straight to the linker. Given libopal.la, Libtool would add an absolute run-time
# path, and link each component again while installing, which races under `make -j install`.
whole = -Wl,--push-state,--whole-archive,$(1),--pop-state
if WINDOWS
SHARED_LINK = $(call whole,.libs/libopal.dll.a)
PLUGIN_SUFFIX = .dll
else
SHARED_LINK = -Wl,--push-state,--no-as-needed,.libs/libopal.so,--pop-state
PLUGIN_SUFFIX = .so
run_path = -Wl,-rpath,'$(1)'
# Clang leaves a sanitizer's symbols for the program to supply.
ALL_DEFINED = $(if $(SANITIZER),,-Wl$(comma)-z$(comma)defs)
endif
$(component_LTLIBRARIES) $(bin_PROGRAMS) $(helper_PROGRAMS): libopal.la

# The dynamic linker looks in these by itself, and distributions want no run-time path there.
IN_SYSTEM = $(and $(filter /usr,$(prefix:%/=%)),$(filter /lib /lib64 /lib32 /lib/%-linux-gnu \
	/lib/%-linux-gnueabihf /lib/%-linux-musl,$(patsubst /usr/%,/%,$(abspath $(libdir)))))

if SHARED
LINK_OPAL = $(SHARED_LINK)
link_from = -Wl,--gc-sections $(LINK_OPAL) \
	$(if $(IN_SYSTEM),,$(call run_path,$$ORIGIN/$(call relative,$(1),$(libdir))))
LINK_COMPONENT = -module -avoid-version -shared -no-undefined $(ALL_DEFINED) \
	$(call link_from,$(componentdir))
else
LINK_OPAL = $(call whole,.libs/libopal.a)
link_from = -Wl,--gc-sections $(LINK_OPAL) $(PRIVATE_LIBS)
LINK_COMPONENT = -module -avoid-version
endif
LINK_TOOL = $(call link_from,$(bindir))
LINK_HELPER = $(call link_from,$(helperdir))

# Only components that are not built in are installed, and without the .la files that Automake's
# own rules would add: those hold absolute paths.
if DLOPEN
PLUGINS = $(patsubst %.la,%$(PLUGIN_SUFFIX), \
	$(filter-out $(BUILT_IN:%=mca_%.la),$(component_LTLIBRARIES)))
endif
install-componentLTLIBRARIES: $(component_LTLIBRARIES)
	$(MKDIR_P) '$(DESTDIR)$(componentdir)'
	$(if $(PLUGINS),$(INSTALL_PROGRAM) $(PLUGINS:%=.libs/%) '$(DESTDIR)$(componentdir)')
uninstall-componentLTLIBRARIES:
	rm -f $(PLUGINS:%='$(DESTDIR)$(componentdir)'/%)
install-exec-hook:
	rm -f '$(DESTDIR)$(libdir)/libopal.la'
uninstall-hook:
	rm -f '$(DESTDIR)$(libdir)'/libopal.so* '$(DESTDIR)$(libdir)'/libopal.a \
		'$(DESTDIR)$(libdir)'/libopal.dll.a '$(DESTDIR)$(bindir)'/libopal-*.dll
	for folder in '$(componentdir)' '$(helperdir)' '$(opalincludedir)' '$(cmakedir)' \
		'$(docdir)'; do rmdir '$(DESTDIR)'"$$folder" 2>/dev/null || :; done

# ---- Tests ----

# Tests run against an installation in stage/, which is a moved one at that.
STAGE = $(abs_builddir)/stage
stage: all
	$(AM_V_GEN)$(MAKE) $(AM_MAKEFLAGS) -s install DESTDIR='$(STAGE)' >stage.log 2>&1 || \
		{ cat stage.log; exit 1; }
clean-local:
	rm -rf stage stage.log ltdl report wine

# A Check program needs only its name in C_TESTS, and a script in SHELL_TESTS. A program of several
# files also has NAME_SOURCES, and one that needs more libraries has NAME_LDADD with $(LDADD) last.
if WITH_CHECK
check_PROGRAMS += $(C_TESTS)
TESTS += $(C_TESTS)
check_LTLIBRARIES += libtest.la
HARNESS = libtest.la $(CHECK_LIBS)
endif
if !WINDOWS
TESTS += $(SHELL_TESTS)
endif
EXTRA_DIST += $(SHELL_TESTS)

LDADD = $(HARNESS) libutil.la
LINK_TEST = $(LINK_OPAL) $(call run_path,$(STAGE)$(libdir))
test/%.o test/%.lo: AM_CFLAGS += $(CHECK_CFLAGS) -Wno-conversion -Wno-pedantic \
	-Wno-format-extra-args -Wno-missing-field-initializers
$(check_PROGRAMS): private AM_LDFLAGS = $(LINK_TEST)

libtest_la_SOURCES = test/support/harness.c test/support/harness.h
if !WINDOWS
libtest_la_SOURCES += test/support/harness_posix.c test/support/process.c test/support/process.h
endif
if INCLUDED_CHECK
libtest_la_SOURCES += test/support/cross/check.c test/support/cross/check.h
if !WINDOWS
libtest_la_SOURCES += test/support/cross/check_posix.c
endif
endif
if !WINDOWS
check_PROGRAMS += test/support/sandbox
test_support_sandbox_LDADD =
endif
$(check_PROGRAMS) $(noinst_PROGRAMS): libopal.la

TEST_EXTENSIONS = .sh
SH_LOG_COMPILER = bash
# Debian 12's leak checker crashes if a loaded library's thread-local block happens to lie 16 bytes
# into a page, where it expects a header that glibc no longer writes. So it must not track them.
AM_TESTS_ENVIRONMENT = export PREFIX='$(STAGE)$(prefix)' SOURCE='$(abs_srcdir)' \
	$(if $(IN_SYSTEM),LD_LIBRARY_PATH='$(STAGE)$(libdir)') \
	BUILD='$(abs_builddir)' CC='$(CC)' SANITIZER='$(SANITIZER)' EMULATOR='$(EMULATOR)' \
	ASAN_OPTIONS="intercept_tls_get_addr=0:$${ASAN_OPTIONS-}" \
	TARBALL='$(abs_builddir)/$(distdir).tar.gz';
LOG_COMPILER = $(EMULATOR)
$(TEST_LOGS): stage
EXTRA_DIST += test/support/harness.sh test/support/nodes.sh test/support/slurm.sh \
	test/support/three_hosts.sh test/run test/summary tools/install-packages

# Most tests run several processes, and some look for the segments of others. So even with --jobs
# they run in turn. Those that have machines of their own, or only configure, run beside the rest.
ASIDE_LOGS = test/job/cluster.log test/components/tcp/hosts.log test/adapters/openmpi/hosts.log \
	test/release/configure.log
in_turn = $(if $(word 2,$(1)),$(eval $(word 2,$(1)): | $(firstword $(1))) \
	$(call in_turn,$(wordlist 2,$(words $(1)),$(1))))
$(call in_turn,$(filter $(ASIDE_LOGS),$(TEST_LOGS)))
$(call in_turn,$(filter-out $(ASIDE_LOGS),$(TEST_LOGS)))

# Builds all that the tests need, and runs none.
programs: stage $(check_LTLIBRARIES) $(check_PROGRAMS)

# Soak runs, fuzzing, huge messages and timed checks.
check-long:
	OPAL_TEST_LONG=1 $(MAKE) $(AM_MAKEFLAGS) check TESTS='$(LONG_TESTS)'

# The fuzzers need a tree configured with clang and -fsanitize=fuzzer-no-link.
$(FUZZERS): private AM_LDFLAGS = $(LINK_TEST) -XCClinker -fsanitize=fuzzer
EXTRA_PROGRAMS += $(FUZZERS)
$(FUZZERS): libopal.la

.PHONY: stage programs check-long

include mk/base.am
include mk/shmem.am
include mk/heap.am
include mk/transport.am
include mk/group.am
include mk/ranks.am
include mk/transport_tests.am
include mk/conformance.am
include mk/tcp.am
include mk/tcp_tests.am
include mk/ucx.am
include mk/ucx_tests.am
include mk/examples.am
include mk/device.am
include mk/reent.am
include mk/job.am
include mk/run.am
include mk/openmpi.am
include mk/openmpi_tests.am
include mk/bench.am
include mk/info.am
include mk/top.am
include mk/base_tests.am
include mk/windows.am
include mk/release.am
include mk/docs.am
