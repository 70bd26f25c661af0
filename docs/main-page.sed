# Adapts the links in reference/api.md for Doxygen; see FILTER_PATTERNS in the Doxyfile.
s|\[[^]]*\]\(\.\./\.\./opal/include/([^)]*)\)|@ref \1 "\1"|g
s|\[([^]]*)\]\(([a-z_-]+\.md)\)|\1 (`docs/reference/\2`)|g
