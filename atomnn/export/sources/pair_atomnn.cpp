// pair_style atomnn: hands LAMMPS's atoms to the C library, and its results and doubts back.
#include "pair_atomnn.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "atom.h"
#include "atomnn.h"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "memory.h"
#include "modify.h"
#include "neigh_list.h"
#include "neighbor.h"
#include "update.h"

using namespace LAMMPS_NS;

static constexpr int N_DOUBTS = 9, N_NAMED = 5;  // Those below ATOMNN_FAULT; atoms in a warning

PairAtomnn::PairAtomnn(LAMMPS *lmp) : Pair(lmp) {
    single_enable = restartinfo = 0;
    one_coeff = manybody_flag = no_virial_fdotr_compute = 1;
    centroidstressflag = CENTROID_AVAIL;
    comm_reverse = 3;
    nextra = 1;
    pvector = new double[1]();
}

PairAtomnn::~PairAtomnn() {
    atomnn_close(model);
    delete[] pvector;
    if (allocated) {
        memory->destroy(setflag);
        memory->destroy(cutsq);
    }
}

void PairAtomnn::settings(int n_words, char **) {
    if (n_words) error->all(FLERR, "pair_style atomnn takes no arguments; the model goes in pair_coeff");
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
        allocated = 1;
    }
    const char *fault;
    atomnn_close(model);
    model = atomnn_open(words[2], &fault);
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
    if (comm->me == 0 && !modify->get_compute_by_style("^heat/flux").empty() &&
        modify->get_compute_by_style("^centroid/stress/atom").empty())
        error->warning(FLERR, "atomnn: compute heat/flux is wrong with stress/atom; give it centroid/stress/atom");
    if (comm->me == 0) compare_masses();
    neighbor->add_request(this, NeighConst::REQ_FULL);
    list_number = step = -1;
}

// Elements in the wrong order make another structure that the model may well know.
void PairAtomnn::compare_masses() {
    for (int type = 1; atom->mass && type <= atom->ntypes; type++) {
        const int own = species_of_type[type];
        const auto has_mass_of = [&](int k) { return std::abs(atom->mass[type] / model->masses[k] - 1) < 0.003; };
        for (int other = 0; own >= 0 && atom->mass_setflag[type] && other < model->n_elements; other++)
            if (has_mass_of(other) && !has_mass_of(own))
                error->warning(FLERR, "atomnn: type " + std::to_string(type) + " has the mass of " +
                                          model->elements[other] + ", but pair_coeff makes it " + model->elements[own]);
    }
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

void PairAtomnn::compute(int eflag, int vflag) {
    ev_init(eflag, vflag);
    hand_over_atoms();
    expect(atomnn_compute(model, species.empty() ? nullptr : atom->x[0], cvflag_atom));
    step = update->ntimestep;
    has_uncertainties = false;
    guard();
    tally();
}

// LAMMPS's virial has the other sign, and its own orders.
void PairAtomnn::tally() {
    static constexpr int SYMMETRIC[] = {0, 1, 2, 5, 4, 3}, FULL[] = {0, 4, 8, 1, 2, 5, 3, 6, 7};
    const int n_atoms = atom->nlocal, n_sites = species.size();
    double **forces = atom->f;
    for (int i = 0; i < n_sites; i++)
        for (int k = 0; k < 3; k++) forces[i][k] += model->forces[i][k];
    for (int i = 0; i < n_atoms && evflag; i++) {
        if (eflag_global) eng_vdwl += model->energies[i];
        if (eflag_atom) eatom[i] += model->energies[i];
        for (int k = 0; k < 6; k++) {
            if (vflag_global) virial[k] -= model->virials[i][SYMMETRIC[k]];
            if (vflag_atom) vatom[i][k] -= model->virials[i][SYMMETRIC[k]];
        }
    }
    for (int i = 0; i < n_sites && cvflag_atom; i++)
        for (int k = 0; k < 9; k++) cvatom[i][k] += model->flux_virials[i][FULL[k]];
}

// The whole box is the frame, so that the verdict does not depend on the number of ranks.
void PairAtomnn::guard() {
    std::vector<double> totals(model->totals, model->totals + model->n_totals);
    MPI_Allreduce(totals.data(), model->totals, model->n_totals, MPI_DOUBLE, MPI_SUM, world);
    const int found = atomnn_check(model);
    bigint own[N_DOUBTS] = {}, counts[N_DOUBTS];
    pvector[0] = 0;
    for (int i = 0; found && i < atom->nlocal; i++) {
        const int doubts = model->doubts[i];
        if (doubts & ATOMNN_FAULT)
            expect(("atom " + std::to_string(atom->tag ? atom->tag[i] : 0) + " is " + atomnn_describe(doubts)).c_str());
        pvector[0] += doubts != 0;
        for (int bit = 0; bit < N_DOUBTS; bit++) own[bit] += doubts >> bit & 1;
    }
    MPI_Allreduce(own, counts, N_DOUBTS, MPI_LMP_BIGINT, MPI_SUM, world);
    for (int bit = 0; bit < N_DOUBTS; bit++) {
        const int doubt = 1 << bit;
        if (said & doubt || !(counts[bit] || doubt & found & ATOMNN_UNFIXED)) continue;
        said |= doubt & ATOMNN_UNKNOWN ? ATOMNN_UNKNOWN : doubt;
        const std::string text = (counts[bit] ? name_atoms(doubt, counts[bit]) : "") + atomnn_describe(doubt);
        if (comm->me == 0) error->warning(FLERR, "atomnn: at step " + std::to_string(step) + ", " + text);
    }
}

// "atoms 3 (Cu), 8 (Au) and 20 more are ", with the lowest IDs. Every rank must call it.
std::string PairAtomnn::name_atoms(int doubt, bigint count) {
    std::string text = count > 1 ? "atoms " : "atom ";
    const bigint n_named = atom->tag_enable ? std::min<bigint>(count, N_NAMED) : 0, n = model->n_elements;
    bigint last = -1;  // An ID and a species in one number
    for (int k = 0; k < n_named; k++) {
        bigint next = MAXBIGINT;
        for (int i = 0; i < atom->nlocal; i++) {
            const bigint code = atom->tag[i] * n + species[i];
            if (model->doubts[i] & doubt && code > last) next = std::min(next, code);
        }
        MPI_Allreduce(&next, &last, 1, MPI_LMP_BIGINT, MPI_MIN, world);
        text += (k == 0 ? "" : k + 1 == count ? " and " : ", ") + std::to_string(last / n);
        text += std::string(" (") + model->elements[last % n] + ")";
    }
    if (!n_named) text = std::to_string(count) + (count > 1 ? " atoms" : " atom");
    else if (count > n_named) text += " and " + std::to_string(count - n_named) + " more";
    return text + (count > 1 ? " are " : " is ");
}

// For fix pair, which calls it on every rank: once to learn the shape, and then after each force that it wants.
void *PairAtomnn::extract_peratom(const char *name, int &n_columns) {
    n_columns = 0;
    if (!update->whichflag || step != update->ntimestep) return nullptr;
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
