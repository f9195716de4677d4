/* What pair_style atomnn needs of the library for states and electrostatics. Unlike atomnn.h, this may change.
 *
 * A step with electrostatics is:
 *
 *     atomnn_find_outputs     then copy each atom's outputs to its ghosts
 *     atomnn_find_flows       then find the charges, and fill in every site's potential
 *     atomnn_compute          then add the Coulomb energy, and its forces and virial at fixed charges
 */
#ifndef ATOMNN_ELECTRIC_H
#define ATOMNN_ELECTRIC_H

#include "atomnn.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As it lies in model.atomnn. Rows of doubles follow it: the elements' atomic numbers, their charges, and then one for
 * each trained state, with its charge, its multiplicity or 0 for the lowest, and its count of each element. */
typedef struct {
    int64_t n_outputs; /* 1 without electrostatics */
    int64_t n_inputs;
    int64_t charge_input, spin_input; /* places among the inputs, or -1 */
    int64_t knows_field, n_states;
    double input_scale;
    double gewald, strength; /* Two charges have the energy strength * q q' erf(gewald r) / r. */
} atomnn_electric;

typedef struct atomnn_exchange {
    const atomnn_electric *electric;
    double inputs[2], field[3]; /* to be filled in; the field is in V/Å */
    double *outputs;            /* [sites][n_outputs] an energy, and then electronegativities */
    double *flows;              /* [atoms] the charge that the neighbours give */
    double (*dipoles)[3];       /* [atoms] that of those flows */
    double *potentials;         /* [sites] in V, to be filled in */
} atomnn_exchange;

/* atomnn_open, for any model. */
atomnn *atomnn_open_any(const char *path, const char **error);
atomnn_exchange *atomnn_exchange_of(atomnn *model);

const char *atomnn_find_outputs(atomnn *model, const double *positions);
void atomnn_find_flows(atomnn *model);

#ifdef __cplusplus
}
#endif
#endif
