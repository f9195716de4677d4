/* The energy and forces of a cluster, from C. Export the model as lammps.in says, then:
 *
 *     cc examples/cluster.c -Iruns/native runs/native/libatomnn.a -lm -o runs/cluster
 *     runs/cluster runs/native/model.atomnn < cluster.xyz
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "atomnn.h"

#define MOST 500

static void expect(const char *error) {
    if (!error) return;
    fprintf(stderr, "error: %s\n", error);
    exit(2);
}

int main(int n_words, char **words) {
    static int species[MOST], neighbors[MOST * MOST];
    static int64_t offsets[MOST + 1];
    static double positions[MOST][3];
    const char *error = "give the model's file";
    atomnn *model = n_words == 2 ? atomnn_open(words[1], &error) : NULL;
    expect(error);

    int n;
    if (scanf("%d%*1[\n]", &n) != 1 || n < 1 || n > MOST) expect("expected an XYZ file of a small cluster");
    for (int c = 0; c != '\n' && c != EOF;) c = getchar(); /* The comment */
    for (int i = 0; i < n; i++) {
        char symbol[8];
        double *own = positions[i];
        if (scanf("%7s %lf %lf %lf%*[^\n]", symbol, own, own + 1, own + 2) != 4) expect("expected a symbol and x y z");
        while (species[i] < model->n_elements && strcmp(symbol, model->elements[species[i]])) species[i]++;
        /* Every other atom is listed as a neighbour, and the library applies the cutoff. */
        offsets[i + 1] = offsets[i];
        for (int j = 0; j < n; j++)
            if (j != i) neighbors[offsets[i + 1]++] = j;
    }
    expect(atomnn_set_atoms(model, n, n, species, offsets, neighbors));
    expect(atomnn_compute(model, positions[0], 0));
    int doubts = atomnn_check(model);
    atomnn_uncertainties(model);

    printf("# energy, force and its expected error, with %s instructions\n", model->instructions);
    for (int i = 0; i < n; i++) {
        const double *force = model->forces[i];
        printf("%.9f %.9f %.9f %.9f %.9f\n", model->energies[i], force[0], force[1], force[2], model->uncertainties[i]);
        if (model->doubts[i]) fprintf(stderr, "atom %d is %s\n", i, atomnn_describe(model->doubts[i]));
    }
    if (doubts & ATOMNN_UNFIXED) fprintf(stderr, "%s\n", atomnn_describe(ATOMNN_UNFIXED));
    atomnn_close(model);
    return doubts & ATOMNN_FAULT ? 1 : 0;
}
