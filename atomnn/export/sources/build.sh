#!/bin/sh
# sh build.sh                the C library: libatomnn.so and libatomnn.a
# sh build.sh HEADERS        also atomnnplugin.so, for the LAMMPS whose pair.h is in HEADERS
# sh build.sh --into LAMMPS  also LAMMPS/build/lmp with the pair style inside; further words go to cmake
# CC, CXX, AR, CXXFLAGS and LAMMPS_VERSION are used if they are set.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
# The compiler says which machine this is for, so a cross compiler works too.
machine=$(${CC:-cc} -dumpmachine)
case $machine in
x86_64-*linux*) instructions='avx512 avx2 baseline' ;;
aarch64-*linux*) instructions=neon ;;
*)
    echo "error: the kernels are for x86-64 or 64-bit ARM Linux, and ${CC:-cc} compiles for $machine" >&2
    exit 1
    ;;
esac

# A running simulation keeps the files that it has open, since new ones take their place.
draft=$(mktemp -d "$here/.partial-XXXXXX")
trap 'rm -rf "$draft"' EXIT
for name in $instructions; do cp "$here/kernel_$name"*.o "$draft"; done
${CC:-cc} -std=c11 -O2 -fPIC -c "$here/atomnn.c" -o "$draft/atomnn.o"
${CC:-cc} -shared -Wl,--no-undefined "$draft"/*.o -lm -o "$draft/libatomnn.so"
${AR:-ar} rcs "$draft/libatomnn.a" "$draft"/*.o
mv "$draft"/libatomnn.* "$here"

if [ "${1-}" = --into ]; then
    lammps=${2:?give the folder of the source of LAMMPS}
    shift 2
    cp "$here/atomnn.h" "$here/atomnn_electric.h" "$here"/pair_atomnn* "$lammps/src/"
    cmake -S "$lammps/cmake" -B "$lammps/build" -D "CMAKE_CXX_STANDARD_LIBRARIES=\"$here/libatomnn.a\"" "$@"
    cmake --build "$lammps/build" --parallel "$(nproc)"
elif [ $# -gt 0 ]; then
    if [ ! -f "$1/pair.h" ]; then
        echo "error: $1 has no pair.h; give LAMMPS's include/lammps or src folder" >&2
        exit 1
    fi
    # The source has version.h. An installation lacks it, but its library and its program hold the title of lmp -h.
    date='[0-9]{1,2} [A-Z][a-z]+ [0-9]{4}'
    title='(define LAMMPS_VERSION "|Parallel Simulator - )'
    version=${LAMMPS_VERSION:-$(grep -ahosE -m 1 "$title$date" "$1/version.h" \
        "$1"/../../liblammps* "$1"/../../lib*/liblammps* "$1"/../../lib/*/liblammps* "$1"/../../bin/lmp* |
        sed -nE "1s/^[^0-9]*//p")}
    if [ -z "$version" ]; then
        echo "error: no LAMMPS beside $1 tells its version; set LAMMPS_VERSION to the date that lmp -h prints" >&2
        exit 1
    fi
    # An installation has mpi.h beside its folder of LAMMPS's headers. MPI itself comes from the LAMMPS that loads this.
    ${CXX:-c++} -std=c++17 -O2 -fPIC -shared -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -I"$1" -I"$1/.." ${CXXFLAGS-} \
        -ffile-prefix-map="$here/=" -DBUILT_FOR="\"$version\"" "$here"/pair_atomnn*.cpp "$here/plugin.cpp" \
        "$here/libatomnn.a" -Wl,-Bsymbolic -o "$draft/atomnnplugin.so"
    mv "$draft/atomnnplugin.so" "$here"
fi
