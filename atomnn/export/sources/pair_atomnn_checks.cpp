// Input that LAMMPS accepts, and with which pair_style atomnn would give a wrong answer.
#include <cmath>
#include <memory>
#include <utility>

#include "atom.h"
#include "atomnn.h"
#include "atomnn_electric.h"
#include "comm.h"
#include "compute.h"
#include "domain.h"
#include "error.h"
#include "fix.h"
#include "force.h"
#include "modify.h"
#include "pair_atomnn.h"
#include "pair_atomnn_coulomb.h"

using namespace LAMMPS_NS;

namespace {

constexpr int CENTROID_VIRIAL = 2;  // A value of Compute::pressatomflag

// Takes the place of a per-atom compute for as long as it lives, and computes nothing.
class StandIn : public Compute {
  public:
    StandIn(LAMMPS *lmp, Compute *&place, char **words) : Compute(lmp, 3, words), place(place), original(place) {
        peratom_flag = 1;
        peatomflag = original->peatomflag;
        pressatomflag = original->pressatomflag;
        invoked_flag = INVOKED_NONE;
        place = this;
    }
    ~StandIn() override { place = original; }
    void init() override {}

  private:
    Compute *&place, *original;
};

// The ID of the stress/atom that a heat flux reads, or "". The flux keeps that private, so it is run on no atoms, among
// stand-ins that show which of them it invoked.
std::string plain_stress_of(Compute *flux, LAMMPS *lmp) {
    char all[] = "all";
    std::vector<std::unique_ptr<StandIn>> stand_ins;
    for (int k = 0; k < lmp->modify->ncompute; k++) {
        Compute *&place = lmp->modify->compute[k];
        char *words[] = {place->id, all, place->style};
        if (place->peratom_flag) stand_ins.emplace_back(new StandIn(lmp, place, words));
    }
    flux->init();
    const int group = flux->groupbit;
    flux->groupbit = 0;
    flux->compute_vector();
    flux->groupbit = group;
    flux->invoked_vector = -1;
    std::string id;
    for (const auto &one : stand_ins)
        if (one->invoked_flag && one->pressatomflag && one->pressatomflag != CENTROID_VIRIAL) id = one->id;
    stand_ins.clear();
    flux->init();
    return id;
}

// To the digits that people type, or as a whole number. A mass of 1 is a placeholder, and not hydrogen's.
bool is_mass_of(double mass, double element) {
    return std::abs(mass / element - 1) < 0.003 || (mass > 1 && mass == std::round(element));
}

// A nuclide's mass is within 0.11 of a whole number. The range takes in hydrogen-3 and calcium-48.
bool may_be_isotope(double mass, double element) {
    return std::abs(mass - std::round(mass)) < 0.11 && std::abs(mass - element) < 2.1 + 0.15 * element;
}

}  // namespace

// stress/atom gives a pair's virial to the wrong atom, which leaves the pressure right and the flux wrong.
void PairAtomnn::check_heat_flux() {
    for (Compute *flux : modify->get_compute_by_style("^heat/flux$")) {
        const std::string id = plain_stress_of(flux, lmp);
        if (!id.empty())
            error->all(FLERR, "atomnn: compute heat/flux is wrong with stress/atom; make the compute " + id +
                                  ", which " + flux->id + " reads, centroid/stress/atom NULL virial");
    }
}

// What does not go with a field, or with charges that follow the atoms' neighbours and act across the whole box.
void PairAtomnn::check_charges() {
    const auto refuse = [&](const std::string &text) { error->all(FLERR, "atomnn: " + text); };
    const bool has_field = field[0] || field[1] || field[2];
    if (has_field && !coulomb)
        refuse("a field needs a model with electrostatics; train one on dipoles or Born charges");
    if (!coulomb) return;

    bool is_field_periodic = false;
    for (int axis = 0; axis < 3; axis++) is_field_periodic |= field[axis] && domain->periodicity[axis];
    const std::string needs_local = ", since the Coulomb energy is not local; train a model with --no-electrostatics";
    const std::string strains = " strains the atoms and not the box, which leaves out the Coulomb energy's change; "
                                "take differences of the pressure after change_box";
    for (const Fix *fix : modify->get_fix_list()) {
        const std::string style = fix->style;
        if (utils::strmatch(style, "^efield"))
            refuse("fix " + style + " would pull on the charges, where a field acts through the Born charges; give it "
                   "in V/Angstrom as in pair_style atomnn field 0 0 0.1");
        for (const char *pattern : {"^qeq", "^acks2", "^qtpie", "^electrode", "^polarize", "^tune/kspace"})
            if (utils::strmatch(style, pattern))
                refuse("the model sets the charges and their Coulomb sum itself, so take out fix " + style);
        if (style == "numdiff/virial" && coulomb->is_periodic()) refuse("fix numdiff/virial" + strains);
        if (is_field_periodic && fix->box_change & (Fix::BOX_CHANGE_SIZE | Fix::BOX_CHANGE_SHAPE))
            refuse("fix " + style + " changes the box, but there is no stress in a field along a periodic axis, since "
                   "it would depend on the cell in which each ion is counted");
    }
    for (const Compute *compute : modify->get_compute_list()) {
        const std::string style = compute->style;
        if (style == "heat/flux" || compute->pressatomflag == CENTROID_VIRIAL)
            refuse("a model with electrostatics has no heat flux and no centroid/stress/atom" + needs_local);
        if (style == "born/matrix" && coulomb->is_periodic()) refuse("compute born/matrix" + strains);
    }
    for (const char *pattern : {"coul", "tip4p", "dipole", "reax", "comb", "eim", "smtb", "thole", "amoeba"})
        if (Pair *other = force->pair == this ? nullptr : force->pair_match(pattern, 0, 1))
            refuse(std::string("the model has the whole Coulomb energy, so it cannot share the charges with ") +
                   "pair style " + force->pair_match_ptr(other));
    int has_own = 0, any_has_own;
    for (int i = 0; i < atom->nlocal; i++) has_own |= species_of_type[atom->type[i]] < 0 && atom->q[i];
    MPI_Allreduce(&has_own, &any_has_own, 1, MPI_INT, MPI_MAX, world);
    if (any_has_own) refuse("an atom of a NULL type has a charge, which the model cannot take; set it to 0");
    if (force->dielectric != 1) refuse("the model has its own dielectric constant, so take out the dielectric command");

    if (has_field && !exchange->electric->knows_field && !std::exchange(has_warned_of_field, true) && comm->me == 0)
        error->warning(FLERR, "atomnn: the model has learnt no dipoles or Born charges, so its charges come from the "
                              "forces between atoms alone. In a crystal they are too small by the root of the "
                              "electrons' dielectric constant. Train on dipoles or Born charges to rely on a field");
}

// Elements in the wrong order make another structure that the model may well know. One mass for all types proves
// nothing, and nor does an isotope that weighs as much as another element, unless a second element is out of place too.
void PairAtomnn::check_masses() {
    const int n_types = atom->ntypes;
    const double *masses = atom->mass;
    if (!masses) return;
    bool are_all_equal = n_types > 1;
    for (int type = 1; type <= n_types; type++) are_all_equal &= atom->mass_setflag[type] && masses[type] == masses[1];
    if (are_all_equal) return;

    int suspect = -1;
    for (int type = 1; type <= n_types; type++) {
        const int own = species_of_type[type];
        if (own < 0 || !atom->mass_setflag[type] || is_mass_of(masses[type], model->masses[own])) continue;
        for (int other = 0; other < model->n_elements; other++) {
            if (!is_mass_of(masses[type], model->masses[other])) continue;
            if (!may_be_isotope(masses[type], model->masses[own]) || (suspect >= 0 && suspect != own))
                error->all(FLERR, "atomnn: type " + std::to_string(type) + " has the mass of " +
                                      model->elements[other] + ", but pair_coeff makes it " + model->elements[own] +
                                      "; list the elements in the order of the types. If you mean that mass, change it "
                                      "by 1%");
            suspect = own;
        }
    }
}
