/* atomnn's C library: energies and forces from a model.atomnn. Units are eV and Å.
 *
 *     const char *error;
 *     atomnn *model = atomnn_open("model.atomnn", &error);
 *     error = atomnn_set_atoms(model, n_atoms, n_sites, species, offsets, neighbors);   at each new neighbour list
 *     error = atomnn_compute(model, positions, 0);                                      at each step
 *     int doubts = atomnn_check(model);                                                 then use model->forces
 *     atomnn_close(model);
 *
 * The sites are your atoms, followed by ghosts: periodic images, or another rank's atoms. A ghost's force belongs to the
 * atom that it stands for. An error is a sentence that needs no freeing, and NULL means none. Each thread needs a model
 * of its own. Link with -latomnn -lm.
 */
#ifndef ATOMNN_H
#define ATOMNN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The library owns these arrays. They move at atomnn_set_atoms, and are overwritten by atomnn_compute. */
typedef struct atomnn {
    int n_elements;
    const char (*elements)[8]; /* chemical symbols; a species is an index into them */
    const double *masses;      /* their usual ones, in u; the model does not use them */
    double cutoff;
    /* "neon" on ARM. On x86-64 the best of "avx512", "avx2" and "baseline" here, or at most $ATOMNN_INSTRUCTIONS. */
    const char *instructions;

    double *energies;          /* [atoms] */
    double (*forces)[3];       /* [sites] */
    double (*virials)[6];      /* [atoms] d(the atom's energy)/d(strain): xx, yy, zz, yz, xz, xy */
    double (*flux_virials)[9]; /* [sites] W by rows, if asked for; the heat flux is the sum of E v + W v */
    double *totals;            /* [n_totals] if a structure is split over ranks, sum these before atomnn_check */
    int n_totals;
    int32_t *doubts;       /* [atoms] after atomnn_check: sums of the constants below */
    double *uncertainties; /* [atoms] after atomnn_uncertainties: the expected error of a force component */
} atomnn;

enum {
    /* An atom is outside what the model knows. These say why, the most telling first. */
    ATOMNN_SQUEEZED = 1,
    ATOMNN_FEW = 2,
    ATOMNN_MANY = 4,
    ATOMNN_LOPSIDED = 8,
    ATOMNN_BELOW_FLOOR = 16,
    ATOMNN_ARRANGED = 32,
    ATOMNN_UNKNOWN = 63,
    /* The training data had no lone atom of its element, not this pair of elements, or not this composition. */
    ATOMNN_LONE = 64,
    ATOMNN_UNMET = 128,
    ATOMNN_UNFIXED = 256,
    /* The results are void. */
    ATOMNN_OVERLAP = 512,
    ATOMNN_NOT_FINITE = 1024,
    ATOMNN_FAULT = 1536
};

/* NULL on an error. It refuses a model that has electrostatics, or that must be told a charge or a multiplicity. */
atomnn *atomnn_open(const char *path, const char **error);
void atomnn_close(atomnn *model);

/* Atom i's neighbours are the sites neighbors[offsets[i]] to neighbors[offsets[i + 1] - 1]. They must include every
 * other site within the cutoff, and may reach further. A site whose species is -1 is left out. All is copied. */
const char *atomnn_set_atoms(atomnn *model, int n_atoms, int n_sites, const int *species, const int64_t *offsets,
                             const int *neighbors);

/* Compute in float64, which is slower but which finite differences need, or again in the model's precision. */
void atomnn_use_float64(atomnn *model, int is_on);

/* positions is [sites][3]. The flux virials take a little longer. */
const char *atomnn_compute(atomnn *model, const double *positions, int with_flux_virials);

/* The guard. It fills in each atom's doubts, and returns all that occur. Without it, a wrong result is silent. */
int atomnn_check(atomnn *model);

/* Words for the most telling of these doubts, to follow "atom 7 is". Those for ATOMNN_UNFIXED stand alone. */
const char *atomnn_describe(int doubts);

/* The expected error depends on the force, so first add the ghosts' rows of model->forces to their atoms'. */
void atomnn_uncertainties(atomnn *model);

#ifdef __cplusplus
}
#endif
#endif
