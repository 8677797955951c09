# shellcheck shell=bash
# How to obtain what the rocksdb crate needs: libclang, and RocksDB itself. Source it after lib.sh.
# The functions leave their results in variables, for the script that has sourced this one.
# shellcheck disable=SC2034,SC2154

have cargo || die "cargo is missing; install Rust with rustup"
have "${CXX:-c++}" || from_system "a C++ compiler" g++ gcc-c++

# A bare libclang comes without stdbool.h and its kin; the compiler's own will do.
clang_args="-idirafter $("${CXX:-c++}" -print-file-name=include)"

# The crate's version ends in that of the RocksDB it binds, as in 0.19.0+11.8.1.
rocksdb_version=$(sed -n '/^name = "librocksdb-sys"$/{n;s/^version = ".*+\(.*\)"$/\1/p;}' Cargo.lock)
[[ -n $rocksdb_version ]] || die "cannot read the version of librocksdb-sys from Cargo.lock"

# Prints the directory of a libclang that bindgen can load, or nothing.
installed_libclang() {
    local dir library
    for dir in ${LIBCLANG_PATH:+"$LIBCLANG_PATH"} /usr/lib/llvm*/lib /usr/lib64 /usr/lib /usr/local/lib; do
        for library in "$dir"/libclang.so* "$dir"/libclang-[0-9]*.so*; do
            if [[ -e $library ]]; then
                echo "$dir"
                return
            fi
        done
    done
}

obtain_libclang() {
    if ! is_cached libclang; then
        libclang=$(installed_libclang)
        [[ -z $libclang ]] || return 0
    fi
    if from_conda libclang libclang13; then
        libclang=$cache/libclang/lib
    else
        from_system libclang libclang-dev clang-devel
        libclang=$(installed_libclang)
        [[ -n $libclang ]] || die "cannot find libclang; set LIBCLANG_PATH to its directory"
    fi
}

# Lets the crate compile its bundled source, and keeps only the archive, which serves every profile.
compile_rocksdb() {
    local dir=$1
    say "compiling RocksDB into $dir, once. It takes about 25 minutes on two cores"
    ROCKSDB_COMPILE=1 LIBCLANG_PATH=$libclang BINDGEN_EXTRA_CLANG_ARGS=$clang_args \
        cargo build --release --locked --package librocksdb-sys --target-dir "$dir/build" &&
        mkdir "$dir/lib" &&
        find "$dir/build" -name librocksdb.a -exec mv {} "$dir/lib" \; &&
        [[ -s $dir/lib/librocksdb.a ]] &&
        rm -rf "$dir/build"
}

obtain_static_rocksdb() {
    fill_cache "rocksdb-$rocksdb_version-source" compile_rocksdb || die "cannot compile RocksDB; see the errors above"
    rocksdb=$cache/rocksdb-$rocksdb_version-source/lib
}

# Makes Cargo link RocksDB into what it builds, whatever .cargo/config.toml says.
use_static_rocksdb() {
    obtain_libclang
    obtain_static_rocksdb
    export LIBCLANG_PATH=$libclang BINDGEN_EXTRA_CLANG_ARGS=$clang_args ROCKSDB_LIB_DIR=$rocksdb ROCKSDB_STATIC=1
    export RUSTFLAGS="--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
}
