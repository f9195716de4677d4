/* every_result MODEL PRECISION: reads "species x y z" for each atom of a cluster, and prints all that the library gives. */
#include <stdio.h>
#include <string.h>

#include "atomnn.h"

#define MOST 100

static void print(const double *values, int count) {
    for (int k = 0; k < count; k++) printf("%.17g ", values[k]);
}

int main(int n_words, char **words) {
    static int species[MOST], neighbors[MOST * MOST];
    static int64_t offsets[MOST + 1];
    static double positions[MOST][3], kind;
    int n = 0, filled = 0;
    while (n < MOST && scanf("%lf %lf %lf %lf", &kind, positions[n], positions[n] + 1, positions[n] + 2) == 4)
        species[n++] = kind;
    for (int i = 0; i < n; offsets[++i] = filled)
        for (int j = 0; j < n; j++)
            if (j != i) neighbors[filled++] = j;

    const char *error;
    atomnn *model = n_words == 3 ? atomnn_open(words[1], &error) : NULL;
    if (!model) return 1;
    atomnn_use_float64(model, !strcmp(words[2], "float64"));
    if (atomnn_set_atoms(model, n, n, species, offsets, neighbors) || atomnn_compute(model, positions[0], 1)) return 1;
    atomnn_check(model);
    atomnn_uncertainties(model);

    puts(model->instructions);
    for (int i = 0; i < n; i++) {
        print(model->energies + i, 1);
        print(model->forces[i], 3);
        print(model->virials[i], 6);
        print(model->flux_virials[i], 9);
        print(model->uncertainties + i, 1);
        printf("%d\n", model->doubts[i]);
    }
    atomnn_close(model);
}
