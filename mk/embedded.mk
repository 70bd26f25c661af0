# With --enable-embedded this becomes GNUmakefile, which make prefers to Makefile. The project that
# holds libopal in its SUBDIRS then builds the one library, and installs and tests nothing of it.

all:
	$(MAKE) -f Makefile libopal.la

check install install-data install-exec install-strip installcheck installdirs uninstall: all

.DEFAULT:
	$(MAKE) -f Makefile $@

.PHONY: all check install install-data install-exec install-strip installcheck installdirs uninstall
