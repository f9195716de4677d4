// The guard of pair_style atomnn. It judges the state that each step keeps, and not the trials on the way there.
#include <algorithm>
#include <cmath>
#include <utility>

#include "atom.h"
#include "atomnn.h"
#include "comm.h"
#include "error.h"
#include "pair_atomnn.h"

using namespace LAMMPS_NS;

static constexpr int N_DOUBTS = 11, N_NAMED = 5;  // The constants of atomnn.h; atoms in a warning
static constexpr double PROHIBITIVE = 1e20;       // eV, so that any Monte Carlo move or line search turns back

// The whole box is the frame, so that the verdict does not depend on the number of ranks. The verdict on what may be a
// trial waits: the next evaluation at this step replaces it, and the last one is of the state that was kept.
void PairAtomnn::guard(bool may_be_trial, bool is_switched_on) {
    std::vector<double> totals(model->totals, model->totals + model->n_totals);
    MPI_Allreduce(totals.data(), model->totals, model->n_totals, MPI_DOUBLE, MPI_SUM, world);
    const int found = atomnn_check(model);
    if (found & ATOMNN_FAULT) prohibit();
    if (may_be_trial && step == steps.last) return;

    bigint own[N_DOUBTS] = {}, counts[N_DOUBTS];
    pvector[0] = 0;
    for (int i = 0; found && i < atom->nlocal; i++) {
        pvector[0] += model->doubts[i] != 0;
        for (int bit = 0; bit < N_DOUBTS; bit++) own[bit] += model->doubts[i] >> bit & 1;
    }
    MPI_Allreduce(own, counts, N_DOUBTS, MPI_LMP_BIGINT, MPI_SUM, world);

    verdict = {step, false, said, {}, {}};
    for (int bit = 0; bit < N_DOUBTS; bit++) {
        const int doubt = 1 << bit;
        verdict.is_doubted |= counts[bit] > 0;
        if (verdict.said & doubt || !(counts[bit] || doubt & found & ATOMNN_UNFIXED)) continue;
        if (!(doubt & ATOMNN_FAULT)) {
            verdict.said |= doubt & ATOMNN_UNKNOWN ? ATOMNN_UNKNOWN : doubt;
            verdict.warnings.push_back((counts[bit] ? name_atoms(doubt, counts[bit]) : "") + atomnn_describe(doubt));
        } else if (is_switched_on && verdict.fault.empty()) {
            verdict.fault = name_atoms(doubt, 1) + atomnn_describe(doubt);
        }
    }
    if (!may_be_trial) keep_verdict();
}

// Void results must not get a trial accepted, nor leave a NaN in LAMMPS's arrays.
void PairAtomnn::prohibit() {
    const auto make_finite = [](double *values, size_t count) {
        std::replace_if(values, values + count, [](double value) { return !std::isfinite(value); }, 0.0);
    };
    make_finite(*model->forces, 3 * species.size());
    make_finite(*model->virials, 6 * size_t(atom->nlocal));
    if (cvflag_atom) make_finite(*model->flux_virials, 9 * species.size());
    for (int i = 0; i < atom->nlocal; i++)
        if (model->doubts[i] & ATOMNN_FAULT) model->energies[i] = PROHIBITIVE;
}

void PairAtomnn::keep_verdict() {
    if (verdict.step < 0) return;
    const Verdict kept = std::exchange(verdict, {});
    const auto dated = [&](const std::string &text) {
        return "atomnn: at step " + std::to_string(kept.step) + ", " + text;
    };
    if (!kept.fault.empty()) {
        steps = {};
        error->all(FLERR, dated(kept.fault));
    }
    said = kept.said;
    for (const auto &text : kept.warnings)
        if (comm->me == 0) error->warning(FLERR, dated(text));
    steps.n_all += kept.step != steps.last;
    steps.last = kept.step;
    if (kept.is_doubted && kept.step != steps.last_doubted) {
        if (!steps.n_doubted++) steps.first_doubted = kept.step;
        steps.last_doubted = kept.step;
    }
}

// LAMMPS calls it at the end of each run.
void PairAtomnn::finish() {
    keep_verdict();
    const Steps run = std::exchange(steps, {});
    std::string text =
        "atomnn doubted " + std::to_string(run.n_doubted) + " of " + std::to_string(run.n_all) + " steps";
    if (run.n_doubted)
        text += ", first at step " + std::to_string(run.first_doubted) + " and last at step " +
                std::to_string(run.last_doubted);
    if (comm->me == 0) utils::logmesg(lmp, text + "\n");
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
