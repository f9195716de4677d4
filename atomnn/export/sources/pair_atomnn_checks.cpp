// Input that LAMMPS accepts, and with which pair_style atomnn would give a wrong answer.
#include <cmath>
#include <memory>

#include "atom.h"
#include "atomnn.h"
#include "compute.h"
#include "error.h"
#include "modify.h"
#include "pair_atomnn.h"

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
