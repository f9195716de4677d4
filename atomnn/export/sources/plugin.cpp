// What `plugin load` looks for. build.sh defines BUILT_FOR, the version of LAMMPS.
#include "lammps.h"
#include "pair_atomnn.h"

namespace {

// The record that LAMMPS's manual describes under "Writing plugins". Installed headers leave it out.
struct Plugin {
    const char *lammps_version, *style, *name, *info, *author;
    void *(*create)(void *lammps);
    void *handle;
};

void *create(void *lammps) { return new LAMMPS_NS::PairAtomnn(static_cast<LAMMPS_NS::LAMMPS *>(lammps)); }

}  // namespace

extern "C" void lammpsplugin_init(void *lammps, void *handle, void *add) {
    Plugin plugin = {BUILT_FOR, "pair", "atomnn", "atomnn's neural-network potential", "atomnn", create, handle};
    reinterpret_cast<void (*)(Plugin *, void *)>(add)(&plugin, lammps);
}
