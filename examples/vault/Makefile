# `make` builds the server, its client and the plugins, and `make install` puts the plugins where
# the server looks. pkg-config must find libopal. CODECS=zstd leaves the other libraries out.
CODECS = zlib zstd lz4
SYSCONFDIR = /etc/vault
CFLAGS = -O2 -g -Wall -Wextra

PLUGINS = mca_store_file.so $(CODECS:%=mca_codec_%.so)
PLUGIN_DIR = $(HOME)/.vault/plugins

LINK = $(CC) -std=c11 -pthread $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.c,$^) \
	$$(pkg-config --cflags --libs opal $(PACKAGES))

all: vault vaultctl $(PLUGINS)

vault: vault.c server.c tables.c store_memory.c $(wildcard *.h)
	$(LINK) -DSYSCONFDIR='"$(SYSCONFDIR)"'

vaultctl: vaultctl.c protocol.h
	$(LINK)

mca_%.so: %.c codec.h store.h
	$(LINK) -shared -fPIC

mca_codec_zlib.so: PACKAGES = zlib
mca_codec_zstd.so: PACKAGES = libzstd
mca_codec_lz4.so: PACKAGES = liblz4

# By rename: to write into a plugin's file would change the code under a server that runs it.
install: $(PLUGINS)
	mkdir -p '$(PLUGIN_DIR)'
	cd '$(PLUGIN_DIR)' && for plugin in $^; do \
		cmp -s '$(CURDIR)'/$$plugin $$plugin || \
			{ cp '$(CURDIR)'/$$plugin .new && mv .new $$plugin; } || exit; \
	done

clean:
	rm -f vault vaultctl mca_*.so

.PHONY: all install clean
