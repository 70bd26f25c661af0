# shellcheck shell=bash
# What test/abi/compatibility.sh and test/abi/freeze share.

# declared_functions INCLUDEDIR: the names that the headers mark with OPAL_API.
declared_functions() {
    cat "$1"/opal/*.h | grep -v '^#' | tr '\n' ' ' |
        grep -oP '\bOPAL_API\b[^;(]*\b\Kopal_\w+(?=\()' | LC_ALL=C sort -u
}

# describe_library LIBRARY: libabigail's account of a library, free of this machine.
describe_library() {
    abidw --suppressions "$SOURCE/test/abi/private.suppr" --drop-undefined-syms --no-corpus-path \
        --no-comp-dir-path --no-show-locs --no-elf-needed --no-parameter-names --short-locs \
        --type-id-style hash "$1"
}

# has_baseline_form LIBRARY: whether it is built as the baseline's was.
has_baseline_form() {
    local headers
    headers=$(readelf --file-header --sections "$1")
    [[ $headers == *X86-64* && $headers == *.debug_info* ]]
}
