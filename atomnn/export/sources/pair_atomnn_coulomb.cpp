#include "pair_atomnn_coulomb.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "atom.h"
#include "comm.h"
#include "domain.h"
#include "error.h"
#include "force.h"
#include "kspace.h"
#include "update.h"

using namespace LAMMPS_NS;

namespace {

constexpr double PI = 3.14159265358979323846;
constexpr int VOIGT[6][2] = {{0, 0}, {1, 1}, {2, 2}, {1, 2}, {0, 2}, {0, 1}};
constexpr int IN_LAMMPS[] = {0, 1, 2, 5, 4, 3};  // The places of those components
// pppm's default order, and the one that takes its place. Its mesh has a quarter of the points, which more than pays.
constexpr int USUAL_ORDER = 5, BEST_ORDER = 7;
constexpr double DENSE = 0.1;    // Atoms in 1 Å^3. Vacuum beside them does not make their errors any smaller.
constexpr double TAIL = 4;       // Over gewald: where a pair of Gaussians has become one of points
constexpr double TINY = 1e-100;  // Stands for a charge of 0, since pppm gives the potential only times the charge

// What a kspace style keeps to itself and its subclasses
struct Inside : KSpace {
    static constexpr auto has_gewald = &Inside::gewaldflag, has_mesh = &Inside::gridflag;
    static constexpr auto may_overlap = &Inside::overlap_allowed;
    static constexpr auto sum = &Inside::qsum, sum_of_squares = &Inside::qsqsum;
    static constexpr auto factor = &Inside::scale, unit = &Inside::qqrd2e;
    static constexpr auto n_atoms = &Inside::natoms_original;
};

// Takes the place of pppm for a molecule, whose box pppm would refuse.
struct NoMesh : KSpace {
    using KSpace::KSpace;
    void init() override {}
    void setup() override {}
    void compute(int eflag, int vflag) override { ev_init(eflag, vflag); }
};

int n_periodic(const Domain *domain) { return domain->xperiodic + domain->yperiodic + domain->zperiodic; }

// pppm checks the boundaries before the pair style hears from it, so this must come when either of them is made.
KSpace *fitted_to_box(KSpace *pppm, LAMMPS *lmp) {
    if (n_periodic(lmp->domain) == 2 && !pppm->slabflag) pppm->slabflag = 1;
    if (n_periodic(lmp->domain)) return pppm;
    delete pppm;
    return new NoMesh(lmp);
}

Force::KSpaceCreator make_pppm = nullptr;  // LAMMPS's own

KSpace *make_fitted_pppm(LAMMPS *lmp) { return fitted_to_box(make_pppm(lmp), lmp); }

// The mean square of pppm's error in a force, for unit charges at unit density, and with lengths in units of 1/gewald.
// A wave k along an axis has aliases at 2 pi/h - k and 2 pi/h + k, both where it is spread and where it is read.
double aliasing(double spacing, int order) {
    constexpr int STEPS = 40;
    constexpr double MOST = 10;
    double sum = 0;
    for (int a = 0; a < STEPS; a++)
        for (int b = 0; b < 2 * STEPS; b++) {
            const double k = (a + 0.5) * MOST / STEPS, phase = k * spacing * ((b + 0.5) / STEPS - 1);
            const double ratio = phase < PI ? std::abs(phase / (2 * PI - phase)) : 1;
            sum += std::exp(-k * k / 2) * std::pow(std::min(ratio, 1.0), 2 * order);
        }
    return 8 * 2 * 3 * sum * MOST / (STEPS * STEPS);
}

}  // namespace

AtomnnCoulomb::AtomnnCoulomb(LAMMPS *lmp, double gewald, double strength, double mean_square)
    : Pointers(lmp), gewald(gewald), strength(strength), mean_square(1.1 * mean_square + 0.01), reach(2 * TAIL / gewald) {
    if (!atom->q_flag) refuse_without_lines("the atoms cannot hold a charge");
    check_box();
    if (force->kspace && !strcmp(force->kspace_style, "pppm")) force->kspace = fitted_to_box(force->kspace, lmp);
    const auto entry = force->kspace_map->find("pppm");
    if (entry != force->kspace_map->end() && entry->second != make_fitted_pppm)
        make_pppm = std::exchange(entry->second, make_fitted_pppm);
}

// Another pair style must find LAMMPS as it was, and the plugin may be unloaded.
AtomnnCoulomb::~AtomnnCoulomb() {
    const auto entry = force->kspace_map->find("pppm");
    if (entry != force->kspace_map->end() && entry->second == make_fitted_pppm) entry->second = make_pppm;
    if (dynamic_cast<NoMesh *>(force->kspace)) delete std::exchange(force->kspace, nullptr);
}

bool AtomnnCoulomb::is_periodic() const { return n_periodic(domain); }

void AtomnnCoulomb::refuse_without_lines(const std::string &cause) {
    error->all(FLERR, "atomnn: the model has electrostatics, and " + cause +
                          ". The input needs these two lines, the first before the box is made and the second after:\n"
                          "atom_style charge\nkspace_style pppm 1e-5\n");
}

void AtomnnCoulomb::check_box() {
    if (domain->dimension != 3) error->all(FLERR, "atomnn: a model with electrostatics needs dimension 3");
    const bool is_slab = n_periodic(domain) == 2 && domain->boundary[2][0] == 1 && domain->boundary[2][1] == 1;
    if (n_periodic(domain) % 3 && !is_slab)
        error->all(FLERR, "atomnn: a model with electrostatics takes boundary p p p, or p p f for a slab, or no p for a "
                          "molecule. Give a wire vacuum and p p p");
}

void AtomnnCoulomb::check_kspace() {
    const KSpace *kspace = force->kspace;
    if (!kspace || dynamic_cast<const NoMesh *>(kspace)) refuse_without_lines("this periodic box has no kspace style");
    if (strcmp(force->kspace_style, "pppm"))
        refuse_without_lines(std::string("cannot use kspace_style ") + force->kspace_style);
    const char *setting = !kspace->compute_flag             ? "compute no"
                          : kspace->slabflag > 1            ? "slab without a number"
                          : !(kspace->*Inside::may_overlap) ? "overlap no"
                                                            : nullptr;
    if (kspace->*Inside::has_gewald && kspace->g_ewald != gewald) setting = "gewald";
    if (setting)
        error->all(FLERR, std::string("atomnn: the model's Coulomb sum does not go with kspace_modify ") + setting +
                              "; take that out");
    if (!(accuracy() > 0)) error->all(FLERR, "atomnn: the accuracy of kspace_style pppm must be above 0");
}

// Of a force, in eV/Å
double AtomnnCoulomb::accuracy() const {
    const KSpace *kspace = force->kspace;
    return kspace->accuracy_absolute >= 0 ? kspace->accuracy_absolute : kspace->accuracy_relative * force->qqr2e;
}

// pppm would choose from the data file's charges, and as if they filled a cube.
double AtomnnCoulomb::spacing_for_accuracy() const {
    const double density = std::max(DENSE, atom->natoms / (domain->xprd * domain->yprd * domain->zprd));
    const double allowed = std::pow(accuracy() / (strength * mean_square), 2) / (density * gewald);
    double fine = 0, coarse = 0.7;
    while (coarse - fine > 0.01 * coarse) {
        const double middle = (fine + coarse) / 2;
        (aliasing(middle, force->kspace->order) > allowed ? coarse : fine) = middle;
    }
    return fine / gewald;
}

std::array<double, 3> AtomnnCoulomb::mesh_lengths() const {
    const double *h = domain->h;
    return {h[0], std::hypot(h[1], h[5]), std::hypot(h[2], h[3], h[4]) * force->kspace->slab_volfactor};
}

double *AtomnnCoulomb::during_kspace_init() {
    if (!is_periodic()) return &reach;
    check_box();
    check_kspace();
    KSpace *kspace = force->kspace;
    if (!std::exchange(is_in_init, true)) {
        own_gewald_flag = kspace->*Inside::has_gewald;
        own_mesh_flag = kspace->*Inside::has_mesh;
    }
    kspace->*Inside::has_gewald = kspace->*Inside::has_mesh = 1;
    kspace->g_ewald = gewald;
    kspace->warn_nocharge = 0;
    kspace->warn_nonneutral = 2;
    kspace->differentiation_flag = 0;  // `aliasing` is that of diff ik.
    if (kspace->order == USUAL_ORDER) kspace->order = BEST_ORDER;
    if (kspace->slabflag) {  // The field of a slab's images falls as exp(-2 pi gap / period).
        const auto lengths = mesh_lengths();
        const double decay = std::log(force->qqr2e / accuracy()) / (2 * PI) * std::max(lengths[0], lengths[1]);
        kspace->slab_volfactor = std::max(kspace->slab_volfactor, 1 + std::max(decay, reach) / domain->zprd);
    }
    spacing = spacing_for_accuracy();
    const auto lengths = mesh_lengths();
    int *counts[] = {&kspace->nx_pppm, &kspace->ny_pppm, &kspace->nz_pppm};
    for (int axis = 0; axis < 3; axis++) {
        const double needed = std::clamp(std::ceil(lengths[axis] / spacing), 2.0, 1e6);
        *counts[axis] = std::max(own_mesh_flag * *counts[axis], int(needed));
    }
    return &reach;
}

void AtomnnCoulomb::after_kspace_init() {
    check_box();
    if (!is_periodic()) return;
    check_kspace();
    KSpace *kspace = force->kspace;
    if (std::exchange(is_in_init, false)) {
        kspace->*Inside::has_gewald = own_gewald_flag;
        kspace->*Inside::has_mesh = own_mesh_flag;
    }
    kspace->*Inside::sum_of_squares = 0;
    is_new = true;
}

// Within a run the error may grow a little first, since a new mesh makes the energy jump by as much.
void AtomnnCoulomb::keep_mesh_fine(double actual_mean_square) {
    KSpace *kspace = force->kspace;
    const bool is_start = is_new || update->setupflag;
    bool is_coarse = actual_mean_square > mean_square * (is_start ? 1 : 1.3);
    if (is_coarse) mean_square = 1.1 * actual_mean_square;
    const auto lengths = mesh_lengths();
    const int counts[] = {kspace->nx_pppm, kspace->ny_pppm, kspace->nz_pppm};
    for (int axis = 0; axis < 3; axis++) is_coarse |= lengths[axis] > counts[axis] * spacing * (is_start ? 1.001 : 1.05);
    if (is_coarse || is_in_init) {
        kspace->init();
        after_kspace_init();
    }
    if (is_new || is_start) kspace->setup();  // LAMMPS does so only after the pair style, or when a fix changes the box.
    is_new = false;
}

void AtomnnCoulomb::solve(bool with_virial, bool with_atom_virials) {
    potentials.assign(atom->nlocal, 0);
    forces.assign(atom->nlocal, {});
    virials.assign(atom->nlocal, {});
    shared_virial = {};
    if (is_periodic()) sum_on_mesh(with_virial, with_atom_virials);
    else sum_pairs();
}

// The waves alone. pppm's background and its correction for a slab have no virial, so it is told to leave them out.
void AtomnnCoulomb::run_pppm(bool with_virial, bool with_atom_virials) {
    KSpace *kspace = force->kspace;
    const int n_atoms = atom->nlocal;
    double *q = atom->q;
    force_rows.resize(n_atoms);
    for (int i = 0; i < n_atoms; i++) {
        force_rows[i] = forces[i].data();
        if (std::abs(q[i]) < TINY) q[i] = TINY;
    }
    kspace->*Inside::sum = 0;
    kspace->*Inside::sum_of_squares = 1;
    kspace->*Inside::n_atoms = atom->natoms;
    kspace->*Inside::factor = strength / kspace->*Inside::unit;
    struct Restorer {  // Also after an error, which a script may catch
        ~Restorer() { atom->f = f, kspace->slabflag = slab_flag, kspace->*Inside::sum_of_squares = 0; }
        Atom *atom;
        KSpace *kspace;
        double **f;
        int slab_flag;
    } restorer = {atom, kspace, std::exchange(atom->f, force_rows.data()), std::exchange(kspace->slabflag, 0)};
    kspace->compute(ENERGY_ATOM, with_atom_virials ? VIRIAL_ATOM : with_virial ? VIRIAL_PAIR : VIRIAL_NONE);

    const double own_potential = strength * 2 * gewald / std::sqrt(PI);  // pppm takes it off.
    for (int i = 0; i < n_atoms; i++) {
        potentials[i] = 2 * kspace->eatom[i] / q[i] + own_potential * q[i];
        if (q[i] == TINY) q[i] = 0;
        for (int k = 0; k < 6 && with_atom_virials; k++) virials[i][k] = -kspace->vatom[i][IN_LAMMPS[k]];
    }
    for (int k = 0; k < 6 && with_virial && !with_atom_virials; k++)
        shared_virial[k] = -std::exchange(kspace->virial[IN_LAMMPS[k]], 0);
}

void AtomnnCoulomb::sum_on_mesh(bool with_virial, bool with_atom_virials) {
    const double *q = atom->q, middle = (domain->boxlo[2] + domain->boxhi[2]) / 2;
    double sums[4] = {};
    auto &[total, dipole, second_moment, squares] = sums;
    for (int i = 0; i < atom->nlocal; i++) {
        const double z = atom->x[i][2] - middle;
        total += q[i], dipole += q[i] * z, second_moment += q[i] * z * z, squares += q[i] * q[i];
    }
    MPI_Allreduce(MPI_IN_PLACE, sums, 4, MPI_DOUBLE, MPI_SUM, world);
    keep_mesh_fine(squares / std::max<bigint>(atom->natoms, 1));
    run_pppm(with_virial, with_atom_virials);

    const double height = domain->zprd * force->kspace->slab_volfactor, volume = domain->xprd * domain->yprd * height;
    const double background = -strength * PI * total / (gewald * gewald * volume);
    const double factor = domain->zperiodic ? 0 : -strength * 2 * PI / volume;
    for (int i = 0; i < atom->nlocal; i++) {
        const double z = atom->x[i][2] - middle;
        const double slab = factor * (total * (z * z + height * height / 6) - 2 * dipole * z + second_moment);
        potentials[i] += background + slab;
        forces[i][2] -= q[i] * 2 * factor * (total * z - dipole);
        for (int axis = 0; axis < 3; axis++) virials[i][axis] -= q[i] * (background + (axis < 2 ? slab : -slab)) / 2;
    }
}

// Each rank takes its own atoms with all others.
void AtomnnCoulomb::sum_pairs() {
    std::vector<std::array<double, 4>> own(atom->nlocal), all;
    for (int i = 0; i < atom->nlocal; i++) own[i] = {atom->x[i][0], atom->x[i][1], atom->x[i][2], atom->q[i]};
    std::vector<int> counts(comm->nprocs), starts(comm->nprocs + 1);
    int count = 4 * atom->nlocal;
    MPI_Allgather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, world);
    std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
    all.resize(starts.back() / 4);
    MPI_Allgatherv(own.data(), count, MPI_DOUBLE, all.data(), counts.data(), starts.data(), MPI_DOUBLE, world);

    const double peak = 2 * gewald / std::sqrt(PI);
    for (int i = 0; i < atom->nlocal; i++)
        for (const auto &other : all) {
            const double vector[] = {own[i][0] - other[0], own[i][1] - other[1], own[i][2] - other[2]};
            const double square = vector[0] * vector[0] + vector[1] * vector[1] + vector[2] * vector[2];
            double value = square ? 1 / std::sqrt(square) : peak, gaussian = 0;
            if (square && gewald * gewald * square < 36) {
                gaussian = peak * std::exp(-gewald * gewald * square);
                value *= std::erf(gewald / value);
            }
            const double slope = square ? strength * own[i][3] * other[3] * (gaussian - value) / square : 0;
            potentials[i] += strength * other[3] * value;
            for (int axis = 0; axis < 3; axis++) forces[i][axis] -= slope * vector[axis];
            for (int k = 0; k < 6; k++) virials[i][k] += slope * vector[VOIGT[k][0]] * vector[VOIGT[k][1]] / 2;
        }
}
