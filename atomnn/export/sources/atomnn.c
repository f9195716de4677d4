/* Reads the model, holds the arrays and picks a kernel. Every formula is in kernel_*.o, which atomnn generates. */
#include "atomnn.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "atomnn_electric.h"
#include "atomnn_generated.h"

#define HIDDEN __attribute__((visibility("hidden")))
#define SIGNALS 8 /* words for each atom */

static const char NO_MEMORY[] = "there is not enough memory";

/* Numba's calling convention: the result and a possible exception come first, and the status is 0 if all is well. */
typedef int32_t kernel(int64_t *result, void **exception, int64_t task, const call_words *words);

/* Numba's record of an array on the heap. */
typedef struct {
    size_t references;
    void *destructor, *destructor_data, *data;
    size_t size;
} block;

HIDDEN block *atomnn_NRT_MemInfo_alloc_aligned(size_t size, unsigned alignment) {
    block *own = malloc(sizeof(block) + alignment + size);
    if (own) *own = (block){1, NULL, NULL, (char *)(own + 1) + -(uintptr_t)(own + 1) % alignment, size};
    return own;
}

HIDDEN void atomnn_NRT_MemInfo_call_dtor(block *own) { free(own); }

typedef struct {
    char magic[8];
    int64_t size, checksum; /* of the file; the CRC-32 of all that follows */
    char key[16];
    int64_t n_elements;
    double cutoff;
    int64_t tables[2];  /* their offsets in the file: in the model's precision, and in float64 */
    char elements[][8]; /* and then their masses, and an atomnn_electric */
} header;

typedef struct {
    atomnn shown;
    atomnn_exchange exchange;
    header *file;
    kernel *kernels[2], *run; /* one for each of the file's tables, and the one in use */
    call_words words;
    char *arrays; /* Those that each step clears come first. */
    size_t capacity, cleared;
} state;

static uint32_t checksum(const unsigned char *bytes, size_t size) {
    uint32_t sum = 0xFFFFFFFF;
    for (size_t k = 0; k < size; k++) {
        sum ^= bytes[k];
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (0xEDB88320 & -(sum & 1));
    }
    return ~sum;
}

static const char *read_file(state *own, FILE *file) {
    const char *damaged = "it is damaged or cut short; copy it again, as a binary file";
    header start;
    size_t found = fread(&start, 1, sizeof start, file);
    if (found < 6 || memcmp(start.magic, "ATOMNN", 6)) return "it is not a model from atomnn export --to native";
    if (found < sizeof start || memcmp(start.magic, "ATOMNN\r\n", 8)) return damaged;
    if (fseek(file, 0, SEEK_END) || ftell(file) != start.size) return damaged;
    if (!(own->file = aligned_alloc(64, (start.size + 63) / 64 * 64))) return NO_MEMORY;
    rewind(file);
    if (fread(own->file, start.size, 1, file) != 1) return damaged;
    const unsigned char *body = (unsigned char *)own->file + 24;
    if (checksum(body, start.size - 24) != start.checksum) return damaged;
    if (memcmp(start.key, KEY, sizeof start.key))
        return "it does not match this library, which is for another size of model or another version of atomnn; "
               "build the library that was exported with it";
    return NULL;
}

#ifdef __aarch64__
HIDDEN kernel atomnn_kernel_neon, atomnn_kernel_neon_float64;

/* Every 64-bit ARM processor that runs Linux has NEON. */
static const char *pick_kernel(state *own) {
    own->kernels[0] = atomnn_kernel_neon;
    own->kernels[1] = atomnn_kernel_neon_float64;
    own->shown.instructions = "neon";
    return NULL;
}
#else
HIDDEN kernel atomnn_kernel_avx512, atomnn_kernel_avx2, atomnn_kernel_baseline;
HIDDEN kernel atomnn_kernel_avx2_float64, atomnn_kernel_baseline_float64;

static const char *pick_kernel(state *own) {
    const char *names[] = {"avx512", "avx2", "baseline"}, *most = getenv("ATOMNN_INSTRUCTIONS");
    kernel *kernels[] = {atomnn_kernel_avx512, atomnn_kernel_avx2, atomnn_kernel_baseline};
    __builtin_cpu_init();
    int has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    int has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                     __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    int level = 0;
    while (most && *most && strcmp(most, names[level]))
        if (++level == 3) return "ATOMNN_INSTRUCTIONS must be avx512, avx2 or baseline";
    if (level == 0 && !has_avx512) level = 1;
    if (level == 1 && !has_avx2) level = 2;
    own->kernels[0] = kernels[level];
    own->kernels[1] = level < 2 ? atomnn_kernel_avx2_float64 : atomnn_kernel_baseline_float64;
    own->shown.instructions = names[level];
    return NULL;
}
#endif

atomnn *atomnn_open_any(const char *path, const char **error) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        *error = strerror(errno);
        return NULL;
    }
    state *own = calloc(1, sizeof(state));
    *error = own ? read_file(own, file) : NO_MEMORY;
    fclose(file);
    if (!*error && !(*error = pick_kernel(own))) {
        own->shown.n_elements = (int)own->file->n_elements;
        own->shown.elements = (const char(*)[8])own->file->elements;
        own->shown.cutoff = own->file->cutoff;
        own->shown.n_totals = N_SUMS + own->shown.n_elements;
        own->shown.masses = (const double *)(own->file->elements + own->file->n_elements);
        own->exchange.electric = (const atomnn_electric *)(own->shown.masses + own->file->n_elements);
        own->words.n_inputs = own->exchange.electric->n_inputs;
        own->words.n_outputs = own->exchange.electric->n_outputs;
        own->words.inputs = (intptr_t)own->exchange.inputs;
        own->words.field = (intptr_t)own->exchange.field;
        atomnn_use_float64(&own->shown, 0);
        *error = atomnn_set_atoms(&own->shown, 0, 0, NULL, (const int64_t[]){0}, NULL);
    }
    if (!*error) return &own->shown;
    atomnn_close((atomnn *)own);
    return NULL;
}

atomnn *atomnn_open(const char *path, const char **error) {
    state *own = (state *)atomnn_open_any(path, error);
    if (own && own->words.n_outputs > 1)
        *error = "it has electrostatics, which pair_style atomnn computes and the C library does not; "
                 "train a model with --no-electrostatics";
    else if (own && own->words.n_inputs)
        *error = "it must be told a charge or a multiplicity, which pair_style atomnn does and the C library does not; "
                 "train a model on one state";
    else
        return (atomnn *)own;
    atomnn_close(&own->shown);
    return NULL;
}

atomnn_exchange *atomnn_exchange_of(atomnn *model) { return &((state *)model)->exchange; }

void atomnn_close(atomnn *model) {
    state *own = (state *)model;
    if (!own) return;
    free(own->file);
    free(own->arrays);
    free(own);
}

void atomnn_use_float64(atomnn *model, int is_on) {
    state *own = (state *)model;
    own->run = own->kernels[is_on != 0];
    own->words.tables = (intptr_t)own->file + own->file->tables[is_on != 0];
}

/* Gives each array its place, and leaves the old ones alone if there is no room. */
static const char *lay_out(state *own, size_t n_atoms, size_t n_sites, size_t n_pairs) {
    call_words *words = &own->words;
    const size_t width = words->n_outputs, charged = width > 1, n_bonds = charged * (n_pairs + 1);
    struct {
        intptr_t *address;
        size_t n_words;
    } arrays[] = {
        {&words->energies, n_atoms},          {&words->forces, 3 * n_sites},
        {&words->virials, 6 * n_atoms},       {&words->signals, SIGNALS * n_atoms},
        {&words->uncertainties, n_atoms},     {&words->totals, own->shown.n_totals},
        {&words->doubts, (n_atoms + 1) / 2},  {&words->d_outputs, charged ? width * n_atoms : 1},
        {&words->species, n_sites},           {&words->outputs, charged * width * n_sites},
        {&words->offsets, n_atoms + 1},       {&words->neighbors, (n_pairs + 1) / 2},
        {&words->flux_virials, 9 * n_sites},  {&words->potentials, charged * n_sites},
        {&words->flows, charged * n_atoms},   {&words->dipoles, charged * 3 * n_atoms},
        {&words->bond_sources, n_bonds},      {&words->bond_offsets, charged * (n_atoms + 1)},
        {&words->bond_vectors, 4 * n_bonds},  {&words->bond_others, (n_bonds + 1) / 2},
    };
    size_t size = 0, count = sizeof arrays / sizeof *arrays;
    for (size_t k = 0; k < count; k++) size += 8 * arrays[k].n_words;
    if (size > own->capacity) {
        char *larger = malloc(size + size / 8);
        if (!larger) return NO_MEMORY;
        free(own->arrays);
        own->arrays = larger;
        own->capacity = size + size / 8;
    }
    for (size_t k = 0, filled = 0; k < count; filled += 8 * arrays[k++].n_words)
        *arrays[k].address = (intptr_t)(own->arrays + filled);
    if (!charged) words->outputs = words->energies;
    own->cleared = words->species - words->energies;
    memset(own->arrays, 0, own->cleared);
    own->shown.energies = (void *)words->energies;
    own->shown.forces = (void *)words->forces;
    own->shown.virials = (void *)words->virials;
    own->shown.flux_virials = (void *)words->flux_virials;
    own->shown.totals = (void *)words->totals;
    own->shown.doubts = (void *)words->doubts;
    own->shown.uncertainties = (void *)words->uncertainties;
    own->exchange.outputs = (void *)words->outputs;
    own->exchange.flows = (void *)words->flows;
    own->exchange.dipoles = (void *)words->dipoles;
    own->exchange.potentials = (void *)words->potentials;
    return NULL;
}

const char *atomnn_set_atoms(atomnn *model, int n_atoms, int n_sites, const int *species, const int64_t *offsets,
                             const int *neighbors) {
    state *own = (state *)model;
    if (n_atoms < 0 || n_sites < n_atoms) return "the sites must include the atoms";
    for (int i = 0; i < n_sites; i++)
        if (species[i] < -1 || species[i] >= model->n_elements) return "a species is not one of the model's elements";
    for (int i = 0; i <= n_atoms; i++)
        if (offsets[i] < (i ? offsets[i - 1] : 0)) return "the offsets must not decrease";
    for (int64_t pair = offsets[0]; pair < offsets[n_atoms]; pair++)
        if (neighbors[pair] < 0 || neighbors[pair] >= n_sites) return "a neighbour is not one of the sites";
    const char *error = lay_out(own, n_atoms, n_sites, offsets[n_atoms] - offsets[0]);
    if (error) return error;

    int64_t *own_species = (void *)own->words.species, *own_offsets = (void *)own->words.offsets, filled = 0;
    uint32_t *own_neighbors = (void *)own->words.neighbors;
    for (int i = 0; i < n_sites; i++) own_species[i] = species[i];
    own->words.n_atoms = n_atoms;
    own->words.n_sites = n_sites;
    own->words.longest = own_offsets[0] = 0;
    for (int i = 0; i < n_atoms; i++) {
        for (int64_t pair = offsets[i]; species[i] >= 0 && pair < offsets[i + 1]; pair++)
            if (species[neighbors[pair]] >= 0) own_neighbors[filled++] = neighbors[pair];
        own_offsets[i + 1] = filled;
        if (filled - own_offsets[i] > own->words.longest) own->words.longest = filled - own_offsets[i];
    }
    return NULL;
}

/* -1 if it fails, which only an allocation can. */
static int call(state *own, int task) {
    int64_t result;
    void *exception;
    return own->run(&result, &exception, task, &own->words) ? -1 : (int)result;
}

static const char *run_networks(state *own, const double *positions, int task) {
    /* The kernel would take a NaN for a neighbour beyond the cutoff. */
    int is_finite = 1;
    for (intptr_t k = 0; k < 3 * own->words.n_sites; k++) is_finite &= positions[k] - positions[k] == 0;
    if (!is_finite) return "a position is not finite";
    own->words.positions = (intptr_t)positions;
    memset(own->arrays, 0, own->cleared);
    return call(own, task) < 0 ? NO_MEMORY : NULL;
}

const char *atomnn_compute(atomnn *model, const double *positions, int with_flux_virials) {
    state *own = (state *)model;
    if (with_flux_virials) memset(model->flux_virials, 0, own->words.n_sites * sizeof *model->flux_virials);
    return run_networks(own, positions, with_flux_virials ? COMPUTE_WITH_FLUX : COMPUTE);
}

const char *atomnn_find_outputs(atomnn *model, const double *positions) {
    return run_networks((state *)model, positions, FIND_OUTPUTS);
}

void atomnn_find_flows(atomnn *model) {
    state *own = (state *)model;
    memset(own->exchange.flows, 0, own->words.n_atoms * sizeof *own->exchange.flows);
    memset(own->exchange.dipoles, 0, own->words.n_atoms * sizeof *own->exchange.dipoles);
    call(own, FIND_FLOWS);
}

int atomnn_check(atomnn *model) { return call((state *)model, CHECK); }

void atomnn_uncertainties(atomnn *model) { call((state *)model, UNCERTAINTIES); }

const char *atomnn_describe(int doubts) {
    if (doubts & ATOMNN_FAULT) doubts &= ATOMNN_FAULT;
    for (size_t bit = 0; bit < sizeof TEXTS / sizeof *TEXTS; bit++)
        if (doubts >> bit & 1) return TEXTS[bit];
    return "within what the model knows";
}
