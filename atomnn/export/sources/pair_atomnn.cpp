// pair_style atomnn: hands LAMMPS's atoms to the C library, and its results back.
#include "pair_atomnn.h"

#include <algorithm>
#include <cstring>

#include "atom.h"
#include "atomnn.h"
#include "atomnn_electric.h"
#include "comm.h"
#include "error.h"
#include "fix.h"
#include "force.h"
#include "memory.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "pair_atomnn_coulomb.h"
#include "update.h"

using namespace LAMMPS_NS;

static constexpr int DYNAMICS = 1, MINIMIZATION = 2;  // Values of update->whichflag

PairAtomnn::PairAtomnn(LAMMPS *lmp) : Pair(lmp) {
    single_enable = restartinfo = 0;
    one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
    centroidstressflag = CENTROID_AVAIL;
    comm_forward = comm_reverse = 3;
    nextra = 1;
    pvector = new double[1]();
}

PairAtomnn::~PairAtomnn() {
    atomnn_close(model);
    delete[] pvector;
    if (allocated) {
        memory->destroy(setflag);
        memory->destroy(cutsq);
        memory->destroy(scales);
    }
}

void PairAtomnn::settings(int n_words, char **words) {
    read_keywords(n_words, words);
    if (strcmp(update->unit_style, "metal"))
        error->all(FLERR, std::string("atomnn works in eV and Angstrom, so it needs units metal, not ") +
                              update->unit_style);
}

void PairAtomnn::coeff(int n_words, char **words) {
    const int n_types = atom->ntypes;
    if (n_words != 3 + n_types)
        error->all(FLERR, "atomnn expects pair_coeff * * model.atomnn and then an element or NULL for each of the " +
                              std::to_string(n_types) + " atom types");
    if (!allocated) {
        memory->create(setflag, n_types + 1, n_types + 1, "pair:setflag");
        memory->create(cutsq, n_types + 1, n_types + 1, "pair:cutsq");
        memory->create(scales, n_types + 1, n_types + 1, "pair:scales");
        allocated = 1;
    }
    const char *fault;
    coulomb.reset();
    atomnn_close(model);
    model = atomnn_open_any(words[2], &fault);
    int failed = !model, any_failed;
    MPI_Allreduce(&failed, &any_failed, 1, MPI_INT, MPI_MAX, world);
    if (any_failed)
        error->all(FLERR, std::string("atomnn cannot use ") + words[2] + ": " +
                              (failed ? fault : "another rank cannot read it"));

    std::vector<std::string> known(model->elements, model->elements + model->n_elements);
    species_of_type.assign(n_types + 1, -1);
    for (int type = 1; type <= n_types; type++) {
        const std::string symbol = words[2 + type];
        const auto place = std::find(known.begin(), known.end(), symbol);
        if (place != known.end()) {
            species_of_type[type] = place - known.begin();
        } else if (symbol != "NULL") {
            std::string text = "atomnn: the model does not know " + symbol + "; its elements are";
            for (const auto &element : known) text += " " + element;
            error->all(FLERR, text);
        }
    }
    for (int a = 1; a <= n_types; a++)
        for (int b = a; b <= n_types; b++) setflag[a][b] = species_of_type[a] >= 0 && species_of_type[b] >= 0;
    std::fill_n(scales[0], (n_types + 1) * (n_types + 1), 1.0);
    exchange = atomnn_exchange_of(model);
    const atomnn_electric &electric = *exchange->electric;
    if (electric.n_outputs > 1) coulomb.reset(new AtomnnCoulomb(lmp, electric.gewald, electric.strength));
    if (Pair *whole = force->pair; coulomb || whole == this) {
        // Any kspace style may come as far as asking for cut_coul, where one that does not fit is told why.
        whole->pppmflag = whole->ewaldflag = whole->msmflag = 1;
        whole->ncoultablebits = 0;
    }
    composition.clear();
    has_warned_of_state = has_warned_of_field = false;
    said = 0;
    list_number = step = -1;
    if (comm->me == 0) utils::logmesg(lmp, std::string("atomnn uses ") + model->instructions + " instructions\n");
}

void PairAtomnn::init_style() {
    if (!model) error->all(FLERR, "pair_style atomnn needs a pair_coeff line");
    if (!force->newton_pair) error->all(FLERR, "pair_style atomnn needs newton on");
    for (int k = 1; k <= 3 && atom->nbonds; k++)
        if (force->special_lj[k] == 0 && force->special_coul[k] == 0)
            error->all(FLERR, "special_bonds would hide bonded neighbours from atomnn; use special_bonds lj/coul 1 1 1");
    check_charges();
    if (coulomb) coulomb->init();
    // fix atom/swap wants one charge for each type as it starts. The first step sets them all again.
    if (coulomb && !modify->get_fix_by_style("/swap$").empty()) std::fill_n(atom->q, atom->nlocal, 0);
    composition.clear();
    check_heat_flux();
    check_masses();
    takes_differences = !modify->get_fix_by_style("^numdiff").empty() ||
                        !modify->get_compute_by_style("^born/matrix").empty() ||
                        !modify->get_compute_by_style("^fep/ta").empty();
    neighbor->add_request(this, NeighConst::REQ_FULL);
    list_number = step = -1;
}

double PairAtomnn::init_one(int a, int b) {
    if (!setflag[a][b]) error->all(FLERR, "atomnn: an atom type is NULL, which needs pair_style hybrid");
    return model->cutoff;
}

void PairAtomnn::expect(const char *fault) {
    if (fault) error->one(FLERR, std::string("atomnn: ") + fault);
}

// Monte Carlo swaps change types without a new neighbour list.
void PairAtomnn::hand_over_atoms() {
    const int n_atoms = atom->nlocal, n_sites = n_atoms + atom->nghost;
    bool is_stale = neighbor->ago == 0 || neighbor->ncalls != list_number || n_sites != (int)species.size();
    species.resize(n_sites);
    for (int i = 0; i < n_sites; i++) {
        const int own = species_of_type[atom->type[i]];
        is_stale |= own != species[i];
        species[i] = own;
    }
    if (!is_stale) return;
    list_number = neighbor->ncalls;
    offsets.assign(n_atoms + 1, 0);
    for (int k = 0; k < list->inum; k++) offsets[list->ilist[k] + 1] = list->numneigh[list->ilist[k]];
    for (int i = 0; i < n_atoms; i++) offsets[i + 1] += offsets[i];
    neighbors.resize(offsets.back());
    for (int i = 0; i < n_atoms; i++)
        for (int64_t k = 0; k < offsets[i + 1] - offsets[i]; k++)
            neighbors[offsets[i] + k] = list->firstneigh[i][k] & NEIGHMASK;
    expect(atomnn_set_atoms(model, n_atoms, n_sites, species.data(), offsets.data(), neighbors.data()));
}

// fix adapt and compute fep change the scales. They set a number for each pair of types, with the lower type first.
void *PairAtomnn::extract(const char *name, int &n_dimensions) {
    n_dimensions = 0;
    if (!strcmp(name, "cut_coul")) {
        if (!coulomb && force->pair == this && force->kspace)
            error->all(FLERR, "atomnn: this model has no electrostatics, so take out kspace_style");
        return coulomb ? coulomb->cutoff_for_kspace() : nullptr;
    }
    n_dimensions = 2;
    return strcmp(name, "scale") ? nullptr : scales;
}

double PairAtomnn::common_scale() {
    const double *first = nullptr;
    for (int a = 1; a <= atom->ntypes; a++)
        for (int b = a; b <= atom->ntypes; b++) {
            if (species_of_type[a] < 0 || species_of_type[b] < 0) continue;
            if (!first) first = &scales[a][b];
            if (scales[a][b] != *first)
                error->all(FLERR, "atomnn: the energy is not a sum over pairs, so all of the model's atom types must "
                                  "have the same scale; give the types as * *");
        }
    return first ? *first : 1;
}

// In float32, a displacement of 1e-6 Angstrom is lost in rounding. Minimizers, dynamical_matrix and third_order take
// such steps, and so do some fixes and computes after the forces of a step of dynamics.
bool PairAtomnn::needs_float64() const {
    return update->whichflag != DYNAMICS || (takes_differences && step == update->ntimestep);
}

void PairAtomnn::compute(int eflag, int vflag) {
    if (step != update->ntimestep) keep_verdict();
    ev_init(eflag, vflag);
    const double scale = common_scale();
    hand_over_atoms();
    atomnn_use_float64(model, needs_float64());
    follow_composition();
    if (coulomb) find_potentials();
    expect(atomnn_compute(model, species.empty() ? nullptr : atom->x[0], cvflag_atom));
    if (coulomb) add_electrostatics();
    step = update->ntimestep;
    has_uncertainties = false;
    // LAMMPS does not say who calls. Monte Carlo asks for the energy alone, and a minimizer searches along lines.
    guard(!update->setupflag && (update->whichflag == MINIMIZATION || (eflag && !vflag)), scale != 0);
    tally(scale);
    if (update->whichflag && extracted_step == step) refresh_fix_pair();
}

// fix pair reads only the first evaluation of a step, which need not be the state that is kept. To read this one, it
// must take it for another of its steps.
void PairAtomnn::refresh_fix_pair() {
    const bigint now = step;
    for (Fix *fix : modify->get_fix_by_style("^pair$")) {
        update->ntimestep = step = now - fix->peratom_freq;
        fix->post_force(0);
    }
    update->ntimestep = step = extracted_step = now;
}

// LAMMPS's virial has the other sign, and its own orders.
void PairAtomnn::tally(double scale) {
    static constexpr int SYMMETRIC[] = {0, 1, 2, 5, 4, 3}, FULL[] = {0, 4, 8, 1, 2, 5, 3, 6, 7};
    const int n_atoms = atom->nlocal, n_sites = species.size();
    double **forces = atom->f;
    for (int i = 0; i < n_sites; i++)
        for (int k = 0; k < 3; k++) forces[i][k] += scale * model->forces[i][k];
    for (int i = 0; i < n_atoms && evflag; i++) {
        if (eflag_global) eng_vdwl += scale * model->energies[i];
        if (eflag_atom) eatom[i] += scale * model->energies[i];
        for (int k = 0; k < 6; k++) {
            if (vflag_global) virial[k] -= scale * model->virials[i][SYMMETRIC[k]];
            if (vflag_atom) vatom[i][k] -= scale * model->virials[i][SYMMETRIC[k]];
        }
    }
    for (int k = 0; k < 6 && coulomb && vflag_global && comm->me == 0; k++)
        virial[k] -= scale * coulomb->shared_virial[SYMMETRIC[k]];
    for (int i = 0; i < n_sites && cvflag_atom; i++)
        for (int k = 0; k < 9; k++) cvatom[i][k] += scale * model->flux_virials[i][FULL[k]];
}

// For fix pair, which calls it on every rank: once to learn the shape, and then after each force that it wants.
void *PairAtomnn::extract_peratom(const char *name, int &n_columns) {
    n_columns = 0;
    if (!update->whichflag || step != update->ntimestep) return nullptr;
    extracted_step = step;
    if (!strcmp(name, "unknown")) {
        unknown.resize(atom->nlocal + 1);
        for (int i = 0; i < atom->nlocal; i++) unknown[i] = model->doubts[i] != 0;
        return unknown.data();
    }
    if (strcmp(name, "force_uncertainty")) return nullptr;
    if (!has_uncertainties) {
        comm->reverse_comm(this);
        atomnn_uncertainties(model);
        has_uncertainties = true;
    }
    return model->uncertainties;
}

int PairAtomnn::pack_reverse_comm(int count, int first, double *buffer) {
    memcpy(buffer, model->forces + first, count * sizeof *model->forces);
    return 3 * count;
}

void PairAtomnn::unpack_reverse_comm(int count, int *sites, double *buffer) {
    for (int k = 0; k < count; k++)
        for (int axis = 0; axis < 3; axis++) model->forces[sites[k]][axis] += buffer[3 * k + axis];
}
